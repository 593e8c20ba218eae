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

// Memory from which the DSP reads a camera's frames without a copy.
using Buffer = std::unique_ptr<const hexane_buffer, void (*)(const hexane_buffer*)>;

// A run that goes on in the background. Its tensors' memory is in use until it has been waited for, which the
// destructor does too.
class Job {
 public:
  explicit Job(hexane_job* job = nullptr) : job_(job, hexane_wait) {}

  bool is_done() const { return hexane_is_done(job_.get()) != 0; }

  // Throws if the run failed.
  void wait() {
    const hexane_status status = job_ ? hexane_wait(job_.release()) : HEXANE_OK;
    if (status != HEXANE_OK) throw Exception(status);
  }

 private:
  std::unique_ptr<hexane_job, hexane_status (*)(hexane_job*)> job_;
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

  // `settings` may have a method, a priority and a time-out.
  void execute(std::span<const hexane_binding> inputs, std::span<const hexane_binding> outputs,
               hexane_request settings = {}) {
    check(hexane_execute(model_.get(), bound(inputs, outputs, settings)));
  }

  Job submit(std::span<const hexane_binding> inputs, std::span<const hexane_binding> outputs,
             hexane_request settings = {}) {
    hexane_job* job = nullptr;
    check(hexane_submit(model_.get(), bound(inputs, outputs, settings), &job));
    return Job(job);
  }

  Buffer allocate_buffer(size_t bytes) const {
    const hexane_buffer* buffer = nullptr;
    check(hexane_allocate_buffer(model_.get(), bytes, &buffer));
    return {buffer, hexane_free_buffer};
  }

  Buffer import_buffer(int fd) const {
    const hexane_buffer* buffer = nullptr;
    check(hexane_import_buffer(model_.get(), fd, &buffer));
    return {buffer, hexane_free_buffer};
  }

  void reset_state() { check(hexane_reset_state(model_.get())); }
  void read_state(const char* name, std::span<std::byte> tensor) {
    check(hexane_read_state(model_.get(), name, tensor.data(), tensor.size()));
  }
  void write_state(const char* name, std::span<const std::byte> tensor) {
    check(hexane_write_state(model_.get(), name, tensor.data(), tensor.size()));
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

  static const hexane_request* bound(std::span<const hexane_binding> inputs, std::span<const hexane_binding> outputs,
                                     hexane_request& request) {
    request.size = sizeof(request);
    request.inputs = inputs.data();
    request.input_count = inputs.size();
    request.outputs = outputs.data();
    request.output_count = outputs.size();
    return &request;
  }

  std::unique_ptr<hexane_model, void (*)(hexane_model*)> model_{nullptr, hexane_close};
};

}  // namespace hexane
