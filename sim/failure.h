// How the library's parts fail. exports.cc turns a Failure into a return code and hexane_sim_last_error.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <utility>

namespace hexane::sim {

class Failure : public std::runtime_error {
 public:
  template <typename... Arguments>
  Failure(int32_t code, fmt::format_string<Arguments...> sentence, Arguments&&... arguments)
      : std::runtime_error(fmt::format(sentence, std::forward<Arguments>(arguments)...)), code_(code) {}

  int32_t code() const { return code_; }

 private:
  int32_t code_;
};

}  // namespace hexane::sim
