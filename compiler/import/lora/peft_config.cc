#include "compiler/import/lora/peft_config.h"

#include <cmath>

namespace hexane {
namespace {

using nlohmann::json;

constexpr size_t kMaxPatterns = 4096;

void refuse_other_methods(const Settings& settings) {
  if (settings["peft_type"] != "LORA") settings.refuse("peft_type", "Hexane merges only PEFT's LORA");
  settings.expect("task_type", "CAUSAL_LM", "Hexane merges only the adapters of a language model");
  const json& start = settings["init_lora_weights"];
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal" && start != "mica" &&
      start != "nora") {
    settings.refuse("init_lora_weights",
                    "such a start changes the base's weights too. Save the adapter as plain LoRA, with "
                    "path_initial_model_for_weight_conversion, or merge it with PEFT");
  }
  // The tensors show which modules and biases were trained. PEFT ignores fan_in_fan_out for a Linear.
  settings.ignore(
      {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias", "fan_in_fan_out"});
  settings.ignore({"base_model_name_or_path", "revision", "auto_mapping", "peft_version", "inference_mode",
                   "lora_dropout", "runtime_config", "megatron_core", "qalora_group_size", "eva_config", "corda_config",
                   "loftq_config"});
  settings.ignore(
      {"use_rslora", "use_dora", "lora_bias", "ensure_weight_tying", "modules_to_save", "trainable_token_indices"});
  // PEFT writes every key of its many variants, and leaves those that are not in use empty.
  for (const std::string& key : settings.unread()) {
    if (settings[key] != false && !settings[key].empty())
      settings.refuse(key, "Hexane does not apply that; merge the adapter with PEFT's merge_and_unload, if it can");
  }
}

}  // namespace

PeftConfig::PeftConfig(const json& values)
    : settings_(values),
      ranks_(patterned("rank_pattern", settings_.count("r", kMaxWidth, 8))),
      alphas_(patterned("alpha_pattern", settings_.real("lora_alpha", 8))) {
  refuse_other_methods(settings_);
}

PeftConfig::Patterned PeftConfig::patterned(const std::string& key, double usual) const {
  const json& patterns = settings_[key];
  if (settings_.has(key) && (!patterns.is_object() || patterns.size() > kMaxPatterns))
    settings_.refuse(key, formatted("it must give numbers for up to {} patterns", kMaxPatterns));
  Patterned result{key, usual};
  for (auto entry = patterns.begin(); entry != patterns.end(); ++entry) {
    const double value = within(key, [&] { return Settings(patterns).real(entry.key(), usual); });
    try {
      result.others.emplace_back(llm::Pattern(formatted(R"(^(.*\.)?({})$)", entry.key()), /*is_exclusive=*/true),
                                 value);
    } catch (const Error&) {
      fail("{} has '{}', which is not a regular expression for a module's name", key, printable(entry.key()));
    }
  }
  return result;
}

// PEFT takes the first match, but sorts the keys as it saves them, so the file does not say which training took.
double PeftConfig::Patterned::of(const std::string& module) const {
  std::optional<double> found;
  for (const auto& [pattern, value] : others) {
    if (within(key, [&] { return pattern.split({module}).empty(); })) continue;
    if (found && *found != value) fail("{} gives it both {} and {}; leave one", key, *found, value);
    found = value;
  }
  return found.value_or(usual);
}

int64_t PeftConfig::rank(const std::string& module) const { return static_cast<int64_t>(ranks_.of(module)); }

float PeftConfig::scale(const std::string& module) const {
  const auto r = static_cast<double>(rank(module));
  return static_cast<float>(alphas_.of(module) / (settings_.flag("use_rslora") ? std::sqrt(r) : r));
}

bool PeftConfig::saves(const std::string& module) const {
  const json& names = settings_["modules_to_save"];
  return std::any_of(names.begin(), names.end(),
                     [&](const json& name) { return name.is_string() && module.ends_with(name.get<std::string>()); });
}

// A list is the embedding's, and an object has one for each module.
std::vector<int64_t> PeftConfig::trained_tokens(const std::string& module) const {
  constexpr const char* kKey = "trainable_token_indices";
  const json& all = settings_[kKey];
  const json* list = &all;
  for (auto entry = all.begin(); all.is_object() && entry != all.end(); ++entry) {
    if (module.ends_with(entry.key())) list = &*entry;
  }
  const auto is_id = [](const json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() < uint64_t{kMaxVocabulary};
  };
  if (!list->is_array() || !std::all_of(list->begin(), list->end(), is_id))
    settings_.refuse(kKey, "it must list the ids of those tokens");
  return list->get<std::vector<int64_t>>();
}

}  // namespace hexane
