// PEFT's adapter_config.json.
#pragma once

#include "compiler/import/checkpoint/settings.h"
#include "runtime/text/pretokenizer.h"

namespace hexane {

// Modules go by the names that they had in training.
class PeftConfig {
 public:
  // Fails, naming the key, for what cannot be merged. The values must outlive this.
  explicit PeftConfig(const nlohmann::json& values);

  int64_t rank(const std::string& module) const;
  float scale(const std::string& module) const;
  // Whether training gave the module a copy of its own, by `modules_to_save`.
  bool saves(const std::string& module) const;
  std::vector<int64_t> trained_tokens(const std::string& module) const;

  bool uses_dora() const { return settings_.flag("use_dora"); }
  bool has_lora_bias() const { return settings_.flag("lora_bias"); }
  bool keeps_tie() const { return settings_.flag("ensure_weight_tying"); }

 private:
  // A number, and others for the modules that match some patterns.
  struct Patterned {
    std::string key;
    double usual;
    std::vector<std::pair<llm::Pattern, double>> others = {};

    double of(const std::string& module) const;
  };

  Patterned patterned(const std::string& key, double usual) const;

  Settings settings_;
  Patterned ranks_;
  Patterned alphas_;
};

}  // namespace hexane
