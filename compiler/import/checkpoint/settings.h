// Checked values from config.json or from GGUF's metadata. A null counts as no value. The keys that are looked up
// are remembered, so that none of the others is passed over in silence.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "compiler/import/checkpoint/stored.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/text/sampler.h"

namespace hexane {

class Settings {
 public:
  explicit Settings(const nlohmann::json& values, std::string prefix = "")
      : values_(values), prefix_(std::move(prefix)) {}

  const nlohmann::json& operator[](const std::string& key) const {
    static const nlohmann::json none;
    known_.insert(prefix_ + key);
    const auto found = values_.find(prefix_ + key);
    return found == values_.end() ? none : *found;
  }

  bool has(const std::string& key) const { return !(*this)[key].is_null(); }

  // For the few keys whose null has a meaning.
  bool is_absent(const std::string& key) const { return !values_.contains(prefix_ + key); }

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

  // Several of these multiply the same weights, so their bounds are closer.
  double multiplier(const std::string& key) const {
    const double value = real(key, 1);
    if (value < 1e-6 || value > 1e6) refuse(key, "it must be a positive number, from 1e-6 to 1e6");
    return value;
  }

  double real(const std::string& key, double otherwise) const {
    if (has(key) && (!(*this)[key].is_number() || !(std::abs(number(key)) <= 1e18)))
      refuse(key, "it must be a number, from -1e18 to 1e18");
    return has(key) ? number(key) : otherwise;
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

  // A list of so many numbers, from 0.
  std::vector<float> numbers(const std::string& key, size_t size) const {
    const auto is_fit = [](const nlohmann::json& item) { return item.is_number() && item >= 0 && item <= 1e18; };
    const nlohmann::json& list = (*this)[key];
    if (!list.is_array() || list.size() != size || !std::all_of(list.begin(), list.end(), is_fit))
      refuse(key, formatted("it must be a list of {} numbers, none of them negative", size));
    return list.get<std::vector<float>>();
  }

  // Refuses any value but the one that the decoder assumes.
  void expect(const std::string& key, const nlohmann::json& value, std::string_view rule) const {
    if (has(key) && (*this)[key] != value) refuse(key, rule);
  }

  // For keys that change no result.
  void ignore(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) known_.insert(prefix_ + std::string(key));
  }

  // Ignores keys while they have the values in this object, which change no result.
  void ignore_at(const nlohmann::json& neutral) const {
    for (auto entry = neutral.begin(); entry != neutral.end(); ++entry) {
      const auto found = values_.find(prefix_ + entry.key());
      if (found != values_.end() && *found == *entry) known_.insert(found.key());
    }
  }

  // The keys under the prefix that have a value, and have been neither looked up nor ignored.
  std::vector<std::string> unread() const {
    std::vector<std::string> keys;
    for (auto entry = values_.begin(); entry != values_.end(); ++entry) {
      if (entry.key().starts_with(prefix_) && !entry->is_null() && !known_.contains(entry.key()))
        keys.push_back(entry.key().substr(prefix_.size()));
    }
    return keys;
  }

  void refuse_unread(std::string_view rule) const {
    if (const std::vector<std::string> keys = unread(); !keys.empty()) refuse(keys.front(), rule);
  }

  void note_unread(std::string_view file) const {
    const auto stated = [&](const std::string& key) { return statement(key); };
    if (const std::vector<std::string> keys = unread(); !keys.empty())
      log::note("Hexane does not apply these settings of {}: {}", file, join(keys, ", ", stated));
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view rule) const {
    fail("{}; {}", statement(key), rule);
  }

 private:
  std::string statement(const std::string& key) const {
    const std::string value = (*this)[key].dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
    return formatted("{} is {}", printable(prefix_ + key), has(key) ? printable(value) : "missing");
  }

  double number(const std::string& key) const { return (*this)[key].is_number() ? (*this)[key].get<double>() : 0; }

  const nlohmann::json& values_;
  std::string prefix_;
  mutable std::set<std::string> known_;
};

constexpr std::string_view kNoExperts = "Hexane does not run mixtures of experts";
constexpr std::string_view kOnlyCausal = "Hexane's decoder attends only to earlier tokens";
constexpr std::string_view kNoMamba = "Hexane does not run Mamba layers";
constexpr std::string_view kNoSoftCaps = "Hexane does not run soft caps";
constexpr std::string_view kNoPartialRope = "this family's RoPE rotates the whole of each head";
constexpr std::string_view kRopeKinds = "Hexane's RoPE is unscaled, or scaled as linear, llama3, yarn or longrope";

// The keys of config.json that the family obeys besides those that all do, each with its default.
inline nlohmann::json defaults_of(const Family& family) { return nlohmann::json::parse(family.defaults); }

// The default sampling, from generation_config.json, or the same keys in config.json. Unusable keys stay unread.
llm::Sampling sampling_of_transformers(const Settings& settings);

// Ignores the keys of either file that change no reply of a model with this context.
void ignore_neutral_generation(const Settings& settings, int64_t context);

// The default sampling, from GGUF's keys under "general.sampling.".
llm::Sampling sampling_of_gguf(const Settings& settings);

}  // namespace hexane
