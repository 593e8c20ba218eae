// A thin C++20 wrapper of the C API, with ownership and exceptions.
#pragma once

#include <hexane/hexane.h>

#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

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
  struct Warning {
    hexane_warning_kind kind;
    std::string tensor;
    std::string message;
  };

  explicit Model(const char* path, hexane_options options = {}) {
    options.size = sizeof(options);
    hexane_model* model = nullptr;
    check(hexane_open(path, &options, &model));
    model_.reset(model);
  }

  // From memory. The bytes must outlive the model, unchanged.
  explicit Model(std::span<const std::byte> package, hexane_options options = {}) {
    options.size = sizeof(options);
    hexane_model* model = nullptr;
    check(hexane_open_memory(package.data(), package.size(), &options, &model));
    model_.reset(model);
  }

  const hexane_model_info& info() const { return *hexane_describe(model_.get()); }

  void run(std::span<const hexane_input> inputs, std::span<const hexane_output> outputs, const char* method = nullptr) {
    check(hexane_run(model_.get(), method, inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }

  std::vector<Warning> run_checked(std::span<const hexane_input> inputs, std::span<const hexane_output> outputs,
                                   const char* method = nullptr) {
    std::vector<Warning> warnings;
    const auto keep = [](hexane_warning_kind kind, const char* tensor, const char* message, void* context) {
      static_cast<std::vector<Warning>*>(context)->push_back({kind, tensor, message});
    };
    check(hexane_run_checked(model_.get(), method, inputs.data(), inputs.size(), outputs.data(), outputs.size(), keep,
                             &warnings));
    return warnings;
  }

  // With the package's own sampling, a random seed and no prompt.
  hexane_generation default_generation() const {
    hexane_generation generation{};
    generation.size = sizeof(generation);
    check(hexane_default_sampling(model_.get(), &generation));
    return generation;
  }

  // `emit` takes a token and its text, and returns whether to go on.
  hexane_stop generate(hexane_generation generation, auto emit) {
    std::exception_ptr thrown;
    auto guarded = [&](int32_t token, std::string_view text) {
      try {
        return bool{emit(token, text)};
      } catch (...) {
        thrown = std::current_exception();
        return false;
      }
    };
    const auto handler = [](int32_t token, const char* text, size_t bytes, void* context) {
      return (*static_cast<decltype(guarded)*>(context))(token, {text, bytes}) ? 0 : 1;
    };
    generation.size = sizeof(generation);
    hexane_stop stop{};
    check(hexane_generate(model_.get(), &generation, handler, &guarded, &stop));
    if (thrown) std::rethrow_exception(thrown);
    return stop;
  }

  void cancel() { hexane_cancel(model_.get()); }

 private:
  static void check(hexane_status status) {
    if (status != HEXANE_OK) throw Exception(status);
  }

  std::unique_ptr<hexane_model, void (*)(hexane_model*)> model_{nullptr, hexane_close};
};

}  // namespace hexane
