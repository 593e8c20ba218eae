// Reads the sampling settings that a model's files ask for.
#include <array>

#include "compiler/import/checkpoint/settings.h"

namespace hexane {
namespace {

// A whole number, of which 0 or less means no limit.
int32_t limit_of(const Settings& settings, const std::string& key, int32_t otherwise) {
  return settings.real(key, otherwise) <= 0 ? 0 : settings.count(key, INT32_MAX, otherwise);
}

float share_of(const Settings& settings, const std::string& key, float otherwise) {
  const double share = settings.real(key, otherwise);
  if (share < 0 || share > 1) settings.refuse(key, "it must be from 0 to 1");
  return share;
}

// Both formats name these alike.
void read_limits(const Settings& settings, llm::Sampling& sampling) {
  sampling.top_k = limit_of(settings, "top_k", sampling.top_k);
  // A top_p of 0 keeps one token.
  sampling.top_p = std::max(share_of(settings, "top_p", sampling.top_p), std::numeric_limits<float>::min());
  sampling.min_p = share_of(settings, "min_p", sampling.min_p);
}

}  // namespace

llm::Sampling sampling_of_transformers(const Settings& settings) {
  llm::Sampling sampling;
  // A file that says anything of sampling means the defaults of `transformers` for the rest, and its order.
  const auto is_given = [&](const char* key) { return settings.has(key); };
  if (std::ranges::any_of(std::array{"do_sample", "temperature", "top_k", "top_p", "min_p"}, is_given)) {
    sampling.temperature = 1;
    sampling.top_k = 50;
    sampling.top_p = 1;
    sampling.min_p = 0;
    sampling.temperature_first = true;
  }
  read_limits(settings, sampling);
  sampling.temperature = settings.real("temperature", sampling.temperature);
  if (sampling.temperature < 0) settings.refuse("temperature", "it must be 0 or more");
  if (settings.has("do_sample") && !settings.flag("do_sample")) sampling.temperature = 0;
  sampling.repetition_penalty = settings.positive("repetition_penalty", 1);
  return sampling;
}

void ignore_neutral_generation(const Settings& settings, int64_t context) {
  static const nlohmann::json neutral = nlohmann::json::parse(R"({
    "min_length": 0, "min_new_tokens": 0, "num_beams": 1, "num_beam_groups": 1, "diversity_penalty": 0,
    "penalty_alpha": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "encoder_repetition_penalty": 1,
    "no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0, "guidance_scale": 1, "token_healing": false,
    "num_return_sequences": 1, "suppress_tokens": [], "begin_suppress_tokens": [], "bad_words_ids": [],
    "stop_strings": []})");
  settings.ignore_at(neutral);
  // The tokenizer reads eos_token_id. The last two are of beam search, which num_beams asks for.
  settings.ignore({"eos_token_id", "bos_token_id", "pad_token_id", "_from_model_config", "_commit_hash",
                   "transformers_version", "use_cache", "cache_implementation", "output_attentions",
                   "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate",
                   "renormalize_logits", "remove_invalid_values", "early_stopping", "length_penalty"});
  settings.ignore_at({{"max_length", context}});  // a reply ends there anyway
}

llm::Sampling sampling_of_gguf(const Settings& settings) {
  llm::Sampling sampling;  // whose defaults are llama.cpp's
  read_limits(settings, sampling);
  sampling.temperature = std::max(settings.real("temp", sampling.temperature), 0.0);
  sampling.repetition_penalty = settings.positive("penalty_repeat", 1);
  sampling.repetition_window = limit_of(settings, "penalty_last_n", 64);
  if (settings["penalty_last_n"] == 0) sampling.repetition_penalty = 1;  // where -1 is the whole text
  settings.ignore_at({{"mirostat", 0}, {"xtc_probability", 0}});
  settings.ignore({"mirostat_tau", "mirostat_eta", "xtc_threshold"});  // which act only with those two
  return sampling;
}

}  // namespace hexane
