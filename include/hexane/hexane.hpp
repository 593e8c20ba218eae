// A thin C++20 wrapper of the C API, with ownership and exceptions.
#pragma once

#include <hexane/hexane.h>

#include <memory>
#include <span>
#include <stdexcept>

namespace hexane {

class Exception : public std::runtime_error {
 public:
  explicit Exception(hexane_status status) : std::runtime_error(hexane_last_error()), status_(status) {}
  hexane_status status() const { return status_; }

 private:
  hexane_status status_;
};

class Model {
 public:
  explicit Model(const char* path, hexane_options options = {}) {
    options.size = sizeof(options);
    hexane_model* model = nullptr;
    check(hexane_open(path, &options, &model));
    model_.reset(model);
  }

  const hexane_model_info& info() const { return *hexane_describe(model_.get()); }

  void run(std::span<const hexane_input> inputs, std::span<const hexane_output> outputs, const char* method = nullptr) {
    check(hexane_run(model_.get(), method, inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }

 private:
  static void check(hexane_status status) {
    if (status != HEXANE_OK) throw Exception(status);
  }

  std::unique_ptr<hexane_model, void (*)(hexane_model*)> model_{nullptr, hexane_close};
};

}  // namespace hexane
