// Checked values from config.json or from GGUF's metadata. A null is as good as no value.
#pragma once

#include <nlohmann/json.hpp>

#include "compiler/formats/llm/stored.h"
#include "runtime/base/error.h"

namespace hexane {

class Settings {
 public:
  explicit Settings(const nlohmann::json& values, std::string prefix = "")
      : values_(values), prefix_(std::move(prefix)) {}

  const nlohmann::json& operator[](const std::string& key) const {
    static const nlohmann::json none;
    const auto found = values_.find(prefix_ + key);
    return found == values_.end() ? none : *found;
  }

  bool has(const std::string& key) const { return !(*this)[key].is_null(); }

  // Each of these needs its key, unless there is a value for `otherwise`.
  int64_t count(const std::string& key, int64_t most, std::optional<int64_t> otherwise = {}) const {
    if (!has(key) && otherwise) return *otherwise;
    const double value = number(key);
    if (value < 1 || value > most || value != std::floor(value))
      refuse(key, formatted("it must be a whole number from 1 to {}", most));
    return static_cast<int64_t>(value);
  }

  // The bounds keep a product or quotient of two within a float's range.
  double positive(const std::string& key, std::optional<double> otherwise = {}) const {
    if (!has(key) && otherwise) return *otherwise;
    const double value = number(key);
    if (std::isnan(value) || value < 1e-18 || value > 1e18)
      refuse(key, "it must be a positive number, from 1e-18 to 1e18");
    return value;
  }

  std::string text(const std::string& key, std::optional<std::string> otherwise = {}) const {
    if (!has(key) && otherwise) return *otherwise;
    if (!(*this)[key].is_string()) refuse(key, "it must be a string");
    return (*this)[key].get<std::string>();
  }

  bool flag(const std::string& key) const {
    if (has(key) && !(*this)[key].is_boolean()) refuse(key, "it must be true or false");
    return (*this)[key] == true;
  }

  // For what the decoder takes for granted.
  void expect(const std::string& key, const nlohmann::json& value, std::string_view rule) const {
    if (has(key) && (*this)[key] != value) refuse(key, rule);
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view rule) const {
    const std::string value = (*this)[key].dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
    fail("{}{} is {}; {}", prefix_, key, has(key) ? printable(value) : "missing", rule);
  }

 private:
  double number(const std::string& key) const { return (*this)[key].is_number() ? (*this)[key].get<double>() : 0; }

  const nlohmann::json& values_;
  std::string prefix_;
};

constexpr std::string_view kNoExperts = "Hexane does not run mixtures of experts";
constexpr std::string_view kNoWindows = "Hexane does not run attention over a sliding window";
constexpr std::string_view kNoPartialRope = "Hexane's RoPE turns the whole of each head";
constexpr std::string_view kRopeKinds = "Hexane's RoPE is unscaled, or scaled as linear or llama3";

}  // namespace hexane
