// llama.cpp names an adapter's factors after the model's tensor: "blk.0.attn_q.weight.lora_a" and "....lora_b".
#include "compiler/import/checkpoint/settings.h"
#include "compiler/import/gguf/gguf.h"
#include "compiler/import/lora/lora.h"

namespace hexane {
namespace {

// 0 stands for the rank.
double alpha_of(const nlohmann::json& metadata, const GgufLayout& layout) {
  const Settings general(metadata, "general."), adapter(metadata, "adapter.");
  if (general["type"] != "adapter") general.refuse("type", "the file is not an adapter");
  general.expect("architecture", layout.architecture, "the model's is " + layout.architecture);
  adapter.expect("type", "lora", "Hexane merges only LoRA");
  const double alpha = adapter.real("lora.alpha", 0);
  adapter.ignore({"lora.task_name"});
  adapter.refuse_unread("Hexane does not apply that");
  return alpha;
}

AdapterTensor reordered(const AdapterTensor& tensor, const std::function<int64_t(int64_t)>& place) {
  return {tensor.shape, [tensor, place](int64_t first, int64_t count) {
            std::vector<float> rows;
            for (int64_t row = first; row < first + count; ++row)
              std::ranges::copy(tensor.read(place(row), 1), std::back_inserter(rows));
            return rows;
          }};
}

}  // namespace

void merge_gguf_adapter(Merger& merger, const Path& path) {
  const auto file = std::make_shared<const MappedFile>(map_model_file(path));
  const GgufLayout& layout = merger.checkpoint().gguf;
  const double alpha = alpha_of(gguf_metadata(file->bytes()), layout);
  StoredTensors tensors;
  add_gguf(tensors, file->bytes());
  for (const auto& [stem, target] : layout.tensors) {
    if (!tensors.contains(stem + ".lora_a") || !tensors.contains(stem + ".lora_b")) continue;
    within(stem, [&] {
      const AdapterTensor a = AdapterTensor::of(tensors.extract(stem + ".lora_a").mapped(), file);
      const AdapterTensor b = AdapterTensor::of(tensors.extract(stem + ".lora_b").mapped(), file);
      // The embedding's first factor has a row for each token.
      const bool is_lookup = target.name == kEmbeddingTensor;
      const AdapterTensor right = is_lookup ? b.transposed() : a;
      const auto scale = static_cast<float>(alpha != 0 ? alpha / static_cast<double>(right.rows()) : 1);
      merger.add_product(target.name, is_lookup ? a : reordered(b, target.place), right, scale, HeadTie::kBreak);
    });
  }
  if (!tensors.empty())
    fail(
        "tensor {} is not one of two factors for a matrix that Hexane can merge; PEFT's form of the adapter may fit "
        "the model's folder",
        printable(tensors.begin()->first));
  merger.finish_adapter([file] { return hash(file->bytes()); });
}

}  // namespace hexane
