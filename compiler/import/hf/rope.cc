// Reads RoPE's settings from config.json. transformers 4 has rope_scaling, with rope_theta beside it; transformers 5
// has everything in rope_parameters, with an object for each type of layer if they differ.
#include <cmath>

#include "compiler/import/hf/config.h"

namespace hexane {
namespace {

using nlohmann::json;

constexpr const char* kOriginalContext = "original_max_position_embeddings";

// As in `transformers`, each kind of scaling ignores the keys that it does not use.
class RopeReader {
 public:
  RopeReader(const Settings& model, const json& parameters, TransformerConfig& config)
      : model_(model), own_(parameters), config_(config) {}

  Rope read(double usual_base) const {
    const std::string kind_key = own_.has("rope_type") ? "rope_type" : "type";
    const std::string kind = own_.text(kind_key, "default");
    const double base = own_.positive("rope_theta", usual_base);
    const int64_t elements = rotated_elements();
    if (own_.real("llama_4_scaling_beta", 0) != 0) config_.scales_queries_from = original_context();

    Rope rope{unscaled_inv_freq(base, elements)};
    if (kind == "linear") {
      rope.inv_freq = slowed(rope.inv_freq, std::vector<float>(elements / 2, own_.positive("factor")));
    } else if (kind == "llama3") {
      rope.inv_freq = llama3_inv_freq(base, elements, llama3_ramp());
    } else if (kind == "longrope" || kind == "su" || (kind == "yarn" && own_.has("long_factor"))) {  // its old names
      rope = long_rope(rope.inv_freq);
    } else if (kind == "yarn") {
      rope = yarn(base, elements);
    } else if (kind != "default") {
      own_.refuse(kind_key, kRopeKinds);
    }
    // In text, M-RoPE's three positions are all the same.
    own_.ignore({"type", "factor", "low_freq_factor", "high_freq_factor", kOriginalContext, "max_position_embeddings",
                 "finetuned", "mrope_section", "mrope_interleaved"});
    own_.refuse_unread(kRopeKinds);
    return rope;
  }

 private:
  int64_t rotated_elements() const {
    const char* key = "partial_rotary_factor";
    const Settings& source = own_.has(key) ? own_ : model_;
    model_.ignore({key});
    if (!defaults_of(*config_.family).contains(key)) source.expect(key, 1, kNoPartialRope);
    const double share = source.positive(key, 1);
    if (share > 1) source.refuse(key, "it must be at most 1");
    return checked_head_size(static_cast<int64_t>(config_.head_dim * share), "the part of a head that RoPE rotates");
  }

  // The top-level key takes precedence.
  int64_t original_context() const {
    return model_.count(kOriginalContext, kMaxContext, own_.count(kOriginalContext, kMaxContext, config_.context));
  }

  double factor() const { return own_.positive("factor", static_cast<double>(config_.context) / original_context()); }

  RopeRamp llama3_ramp() const {
    const RopeRamp ramp{own_.positive("factor"), original_context(), own_.positive("low_freq_factor"),
                        own_.positive("high_freq_factor")};
    if (ramp.many_cycles < ramp.few_cycles) own_.refuse("high_freq_factor", "it must not be less than low_freq_factor");
    return ramp;
  }

  Rope yarn(double base, int64_t elements) const {
    const RopeRamp ramp{factor(), original_context(), own_.positive("beta_slow", 1), own_.positive("beta_fast", 32)};
    const double mscale = own_.real("mscale", 0), of_all = own_.real("mscale_all_dim", 0);
    const double usual = mscale != 0 && of_all != 0
                             ? yarn_attention_factor(ramp.factor, mscale) / yarn_attention_factor(ramp.factor, of_all)
                             : yarn_attention_factor(ramp.factor);
    return {yarn_inv_freq(base, elements, ramp, !own_.has("truncate") || own_.flag("truncate")),
            own_.positive("attention_factor", usual)};
  }

  Rope long_rope(const std::vector<float>& inv_freq) const {
    const double usual = std::sqrt(1 + std::log(std::max(factor(), 1.0)) / std::log(original_context()));
    return {slowed(inv_freq, own_.numbers("short_factor", inv_freq.size())), own_.positive("attention_factor", usual),
            slowed(inv_freq, own_.numbers("long_factor", inv_freq.size())), original_context()};
  }

  const Settings& model_;
  const Settings own_;
  TransformerConfig& config_;
};

}  // namespace

Rope rope_of(const Settings& settings, bool is_sliding, TransformerConfig& config) {
  settings.ignore({"rope_parameters", kOriginalContext});
  const bool differs = defaults_of(*config.family).contains("rope_local_base_freq");
  const bool is_local = differs && is_sliding;
  const char* key = is_local || settings["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling";
  if (settings.has(key) && !settings[key].is_object()) settings.refuse(key, "it must be an object");
  json parameters = settings[key];
  const bool is_by_type = std::any_of(parameters.begin(), parameters.end(), std::mem_fn(&json::is_object));
  if (is_by_type && !differs) settings.refuse(key, "this family has the same RoPE in every layer");
  if (differs && !is_by_type && !parameters.empty() && settings["rope_scaling"].empty())
    settings.refuse(key, "it must have an object for each type of layer");
  if (is_by_type || is_local) parameters = Settings(parameters)[is_sliding ? "sliding_attention" : "full_attention"];
  const double base = settings.positive(is_local ? "rope_local_base_freq" : "rope_theta", 10000);
  return within(key, [&] { return RopeReader(settings, parameters, config).read(base); });
}

}  // namespace hexane
