// PEFT names a tensor by its module and then its role, as in "...self_attn.q_proj.lora_A.weight".
#include "compiler/import/hf/hf.h"
#include "compiler/import/lora/lora.h"
#include "compiler/import/lora/peft_config.h"

namespace hexane {
namespace {

// A module's tensors.
struct AdaptedModule {
  std::string trained_as;
  StoredTensors roles = {};
};

// Takes each tensor as it merges it, so that any other is left to be refused.
class PeftAdapter {
 public:
  PeftAdapter(Merger& merger, const PeftConfig& config, std::shared_ptr<const MappedFile> file)
      : merger_(merger), config_(config), file_(std::move(file)) {
    StoredTensors tensors;
    add_safetensors(tensors, file_->bytes());
    const auto passed_over =
        std::ranges::count_if(tensors, [&](const auto& entry) { return !add(entry.first, entry.second); });
    if (passed_over != 0)
      log::note("the adapter has {} for images or sound, which Hexane does not compile", plural(passed_over, "tensor"));
  }

  // Whole tensors come first, since they are what the low-rank changes were trained on.
  void merge() {
    const auto for_each_module = [&](auto step) {
      for (auto& [name, module] : modules_) within(printable(module.trained_as), [&] { step(name, module); });
    };
    const HeadTie whole = settle_tie({"weight"}), tokens = settle_tie({kTokenRows});
    const HeadTie factors = settle_tie({"lora_A.weight", "lora_B.weight", "lora_embedding_A", "lora_embedding_B"});
    for_each_module([&](const std::string& name, AdaptedModule& module) {
      for (const std::string role : {"weight", "bias"}) {
        if (module.roles.contains(role)) merger_.replace(formatted("{}.{}", name, role), take(module, role), whole);
      }
    });
    for_each_module([&](const std::string& name, AdaptedModule& module) {
      if (module.roles.contains(kTokenRows))
        merger_.replace_rows(name + ".weight", config_.trained_tokens(module.trained_as), take(module, kTokenRows),
                             tokens);
    });
    for_each_module([&](const std::string& name, AdaptedModule& module) {
      merge_factors(name, module, factors);
      if (!module.roles.empty())
        fail("its tensor {} is not one that this configuration of LoRA calls for",
             printable(module.roles.begin()->first));
    });
  }

 private:
  static constexpr const char* kTokenRows = "trainable_tokens_delta";

  // False for a tensor that is not the text model's.
  bool add(const std::string& full_name, const StoredTensor& tensor) {
    constexpr std::string_view kWrapper = "base_model.model.";
    std::string name = full_name.substr(full_name.starts_with(kWrapper) ? kWrapper.size() : 0);
    for (const std::string_view wrapper : {".base_layer.", ".token_adapter."}) {
      if (const size_t at = name.find(wrapper); at != name.npos) name.erase(at, wrapper.size() - 1);
    }
    const size_t end = std::min(name.find(".lora_"), name.rfind('.'));
    if (end == name.npos) fail("tensor {} belongs to no module", printable(full_name));
    const std::optional<std::string> own = in_language_model(name.substr(0, end));
    if (!own) return false;
    AdaptedModule& module = modules_.try_emplace(*own, AdaptedModule{name.substr(0, end)}).first->second;
    if (!module.roles.emplace(name.substr(end + 1), tensor).second) fail("it has {} twice", printable(name));
    return true;
  }

  AdapterTensor take(AdaptedModule& module, const std::string& role) const {
    const auto found = module.roles.extract(role);
    if (!found) fail("its tensor {} is missing", role);
    return within(role, [&] { return AdapterTensor::of(found.mapped(), file_); });
  }

  // Whether a tied head and embedding shared the change that has these roles, as they were trained. If so, and the file
  // has it for both, drops the head's.
  HeadTie settle_tie(std::initializer_list<const char*> roles) {
    AdaptedModule &embedding = modules_["model.embed_tokens"], &head = modules_["lm_head"];
    const auto has_it = [&](const AdaptedModule& module) {
      return std::ranges::any_of(roles, [&](const char* role) { return module.roles.contains(role); });
    };
    const bool both = has_it(embedding) && has_it(head);
    const std::string role = *roles.begin();
    bool shared = config_.keeps_tie();
    if (role == kTokenRows) {
      shared = !has_it(head);
    } else if (role == "weight" && both) {
      shared = as_text(embedding.roles.at(role).bytes) == as_text(head.roles.at(role).bytes);
    } else if (role == "weight") {
      shared = shared || !config_.saves((has_it(head) ? head : embedding).trained_as);
    }
    if (!shared || !merger_.has_tied_head()) return HeadTie::kBreak;
    for (const char* each : roles) {
      if (both) head.roles.erase(each);
    }
    return HeadTie::kKeep;
  }

  void merge_factors(const std::string& name, AdaptedModule& module, HeadTie tie) {
    const bool is_lookup = module.roles.contains("lora_embedding_A");
    if (!is_lookup && !module.roles.contains("lora_A.weight")) return;
    if (is_lookup && config_.uses_dora()) fail("use_dora is true; Hexane does not merge DoRA into an embedding");
    // An embedding's factors are those of its transpose.
    const AdapterTensor left =
        is_lookup ? take(module, "lora_embedding_A").transposed() : take(module, "lora_B.weight");
    const AdapterTensor right =
        is_lookup ? take(module, "lora_embedding_B").transposed() : take(module, "lora_A.weight");
    if (const int64_t rank = config_.rank(module.trained_as); rank != right.rows())
      fail("its rank is {}, but r or rank_pattern says {}", right.rows(), rank);
    const float scale = config_.scale(module.trained_as);
    merger_.add_product(name + ".weight", left, right, scale, tie);
    if (config_.uses_dora()) merger_.set_magnitudes(name + ".weight", take(module, "lora_magnitude_vector"), tie);
    if (config_.has_lora_bias()) {
      const AdapterTensor one{{1}, [](int64_t, int64_t) { return std::vector{1.0F}; }};
      within("lora_bias", [&] { merger_.add_product(name + ".bias", take(module, "lora_B.bias"), one, scale, tie); });
    }
  }

  Merger& merger_;
  const PeftConfig& config_;
  std::shared_ptr<const MappedFile> file_;
  std::map<std::string, AdaptedModule> modules_;  // by their names in the checkpoint
};

}  // namespace

void merge_peft_adapter(Merger& merger, const Path& folder, const std::string& weights) {
  if (!std::filesystem::exists(folder / kAdapterFile))
    fail("it has no {}, which gives an adapter's scale", kAdapterFile);
  const nlohmann::json values = read_object(folder, kAdapterFile);
  const PeftConfig config = within(kAdapterFile, [&] { return PeftConfig(values); });
  if (!std::filesystem::exists(folder / weights))
    fail("it has {} but no {}; Hexane does not read adapter_model.bin, a pickle", kAdapterFile, weights);
  const auto file = std::make_shared<const MappedFile>(map_model_file(folder / weights));
  within(weights, [&] { PeftAdapter(merger, config, file).merge(); });
  merger.finish_adapter([file, settings = values.dump()] {
    return hash(bytes_of(std::vector{hash(file->bytes()), hash(bytes_of(settings))}));
  });
}

}  // namespace hexane
