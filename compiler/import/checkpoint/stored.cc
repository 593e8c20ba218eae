#include "compiler/import/checkpoint/stored.h"

#include <bit>
#include <cmath>

#include "runtime/base/error.h"

namespace hexane {
namespace {

using Presence = StoredModel::Presence;

struct WantedTensor {
  std::string name;
  std::string gguf_name;
  Shape shape;
  Presence presence = Presence::kAlways;
  bool turned = false;  // by RoPE
};

std::vector<WantedTensor> wanted_tensors(const StoredModel& model) {
  const DecoderConfig& c = model.config;
  const int64_t queries = c.heads * c.head_size, keys = c.kv_heads * c.head_size;
  const Presence input_biases = c.family == "qwen2" ? Presence::kAlways : model.attention_biases;
  const Presence head_norms = c.family == "qwen3" ? Presence::kAlways : Presence::kNever;
  // A row's presence is its bias's if it is a matrix, else its own.
  const WantedTensor parts[] = {
      {"input_layernorm", "attn_norm", {c.width}},
      {"self_attn.q_proj", "attn_q", {queries, c.width}, input_biases, true},
      {"self_attn.k_proj", "attn_k", {keys, c.width}, input_biases, true},
      {"self_attn.v_proj", "attn_v", {keys, c.width}, input_biases},
      {"self_attn.q_norm", "attn_q_norm", {c.head_size}, head_norms},
      {"self_attn.k_norm", "attn_k_norm", {c.head_size}, head_norms},
      {"self_attn.o_proj", "attn_output", {c.width, queries}, model.attention_biases},
      {"post_attention_layernorm", "ffn_norm", {c.width}},
      {"mlp.gate_proj", "ffn_gate", {c.hidden, c.width}, model.mlp_biases},
      {"mlp.up_proj", "ffn_up", {c.hidden, c.width}, model.mlp_biases},
      {"mlp.down_proj", "ffn_down", {c.width, c.hidden}, model.mlp_biases},
  };

  std::vector<WantedTensor> wanted = {
      {"model.embed_tokens.weight", "token_embd.weight", {c.vocabulary, c.width}},
      {"model.norm.weight", "output_norm.weight", {c.width}},
      {"lm_head.weight", "output.weight", {c.vocabulary, c.width}, model.head},
  };
  for (int64_t layer = 0; layer < c.layers; ++layer) {
    for (const WantedTensor& part : parts) {
      const auto add = [&](std::string_view kind, const Shape& shape, Presence presence) {
        wanted.push_back({formatted("model.layers.{}.{}.{}", layer, part.name, kind),
                          formatted("blk.{}.{}.{}", layer, part.gguf_name, kind), shape, presence, part.turned});
      };
      const bool matrix = part.shape.size() == 2;
      add("weight", part.shape, matrix ? Presence::kAlways : part.presence);
      if (matrix) add("bias", {part.shape[0]}, part.presence);
    }
  }
  return wanted;
}

// Under the names that `transformers` uses.
StoredTensors checked_tensors(StoredModel& model) {
  StoredTensors checked;
  for (const WantedTensor& wanted : wanted_tensors(model)) {
    if (wanted.presence == Presence::kNever) continue;
    const std::string& name = model.gguf ? wanted.gguf_name : wanted.name;
    auto found = model.tensors.extract(name);
    if (!found && wanted.presence == Presence::kOptional) continue;
    if (!found) fail("it has no tensor {}, which its configuration calls for", name);
    StoredTensor& tensor = found.mapped();
    if (tensor.shape != wanted.shape) {
      fail("tensor {} is {}, but the configuration calls for {}", name, to_string(tensor.shape),
           to_string(wanted.shape));
    }
    if (wanted.turned && model.gguf && model.config.family == "llama") tensor.paired_head = model.config.head_size;
    checked.emplace(wanted.name, std::move(tensor));
  }
  if (!model.tensors.empty()) {
    fail("tensor {} has no place in the {} model that its configuration describes; without it, results would be wrong",
         printable(model.tensors.begin()->first), model.config.family);
  }
  return checked;
}

// Where a row of a matrix, or an element of a vector, is in the file.
int64_t place_of(const StoredTensor& tensor, int64_t index) {
  if (tensor.paired_head == 0) return index;
  const int64_t within_head = index % tensor.paired_head, half = tensor.paired_head / 2;
  return index - within_head + within_head % half * 2 + within_head / half;
}

void check_finite(const std::string& name, std::span<const float> values) {
  // One more than the largest exponent carries into the sign. With no branch, the loop is vectorised.
  uint32_t carries = 0;
  for (const float value : values) carries |= (std::bit_cast<uint32_t>(value) & 0x7f800000) + 0x00800000;
  if (carries >> 31 != 0) fail("tensor {} holds a value that is not finite; download or convert the model again", name);
}

class StoredCheckpoint : public Checkpoint {
 public:
  explicit StoredCheckpoint(StoredModel model) : model_(std::move(model)), tensors_(checked_tensors(model_)) {}

  const DecoderConfig& config() const override { return model_.config; }
  std::vector<uint8_t> vocabulary() const override { return model_.vocabulary(); }
  bool has(const std::string& name) const override { return tensors_.contains(name); }
  std::string type_of(const std::string& name) const override { return std::string(find(name).storage->name); }

  uint64_t hash() const override {
    std::vector<uint64_t> hashes;
    hashes.reserve(model_.files.size());
    for (const MappedFile& file : model_.files) hashes.push_back(hexane::hash(file.bytes()));
    return hexane::hash(bytes_of(hashes));
  }

  std::vector<float> floats(const std::string& name, int64_t first_row, int64_t rows) const override {
    const StoredTensor& tensor = find(name);
    const bool matrix = tensor.shape.size() == 2;
    const int64_t all_rows = matrix ? tensor.shape[0] : 1, columns = tensor.shape.back();
    if (first_row < 0 || rows < 0 || rows > all_rows - first_row)
      fail("tensor {} has {}, not {} from row {}", name, plural(all_rows, "row"), rows, first_row);

    const int64_t blocks = columns / tensor.storage->block;
    std::vector<float> values(rows * columns);
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* from = &tensor.bytes[place_of(tensor, first_row + row) * blocks * tensor.storage->block_bytes];
      tensor.storage->decode(from, blocks, &values[row * columns]);
      check_finite(name, {&values[row * columns], static_cast<size_t>(columns)});
    }
    if (matrix) return values;
    std::vector<float> ordered(values.size());
    for (size_t i = 0; i < values.size(); ++i) ordered[i] = values[place_of(tensor, i)];
    return ordered;
  }

  std::optional<BlockMatrix> blocks(const std::string& name) const override {
    const StoredTensor& tensor = find(name);
    const Storage& storage = *tensor.storage;
    if (storage.split == nullptr || tensor.shape.size() != 2) return std::nullopt;
    BlockMatrix matrix{.rows = tensor.shape[0], .columns = tensor.shape[1], .bits = storage.bits};
    const int64_t across = matrix.columns / BlockMatrix::kBlock;
    matrix.steps.resize(matrix.rows * matrix.columns);
    matrix.scales.resize(matrix.rows * across);
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const uint8_t* from = &tensor.bytes[place_of(tensor, row) * across * storage.block_bytes];
      for (int64_t i = row * across; i < (row + 1) * across; ++i, from += storage.block_bytes)
        matrix.scales[i] = storage.split(from, &matrix.steps[i * BlockMatrix::kBlock]);
    }
    check_finite(name, matrix.scales);
    return matrix;
  }

 private:
  const StoredTensor& find(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail("the model has no tensor {}", name);
    return found->second;
  }

  StoredModel model_;
  StoredTensors tensors_;
};

}  // namespace

MappedFile map_model_file(const Path& path) {
  MappedFile file(path);
  if (file.text().starts_with("version https://git-lfs"))
    fail("{} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`", path.filename().string());
  return file;
}

void check_family(const std::string& family) {
  if (family != "llama" && family != "qwen2" && family != "qwen3")
    fail("its family is '{}'; the language models that Hexane reads are llama, qwen2 and qwen3", printable(family));
}

std::vector<float> rope_frequencies(double base, int64_t head_size) {
  if (head_size < 2 || head_size > kMaxHeadSize || head_size % 2 != 0)
    fail("its heads' size is {}; that must be even, and from 2 to {}", head_size, kMaxHeadSize);
  std::vector<float> frequencies(head_size / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] = std::pow(base, -2.0 * i / head_size);
  return frequencies;
}

StoredTensor tensor_at(Bytes data, uint64_t offset, const Storage& storage, const Shape& shape) {
  constexpr int64_t kMostValues = kMaxVocabulary * kMaxWidth;
  int64_t values = 1;
  for (const int64_t size : shape) {
    if (size < 1 || size > kMostValues / values)
      fail("its shape is {}; a tensor must have from 1 to {} values", to_string(shape), kMostValues);
    values *= size;
  }
  if (const int64_t columns = shape.empty() ? 1 : shape.back(); columns % storage.block != 0)
    fail("its rows have {} values, but {} needs a multiple of {}", columns, storage.name, storage.block);
  const uint64_t size = values / storage.block * storage.block_bytes;
  if (offset > data.size() || size > data.size() - offset) {
    fail("it has {} bytes at offset {}, but the data ends at {}; the file is truncated or damaged", size, offset,
         data.size());
  }
  return {&storage, shape, data.subspan(offset, size)};
}

void add_tensors(StoredTensors& all, StoredTensors more) {
  std::multimap<const uint8_t*, const StoredTensors::value_type*> in_order;
  for (const auto& entry : more) in_order.emplace(entry.second.bytes.data(), &entry);
  const StoredTensors::value_type* last = nullptr;
  for (const auto& [start, entry] : in_order) {
    if (last != nullptr && start < std::to_address(last->second.bytes.end()))
      fail("tensors {} and {} overlap; the file is damaged", printable(last->first), printable(entry->first));
    last = entry;
  }
  all.merge(more);
  if (!more.empty()) fail("tensor {} is in another of the model's files too", printable(more.begin()->first));
  if (all.size() > kMaxTensors) fail("the model has more than the limit of {} tensors", kMaxTensors);
}

std::unique_ptr<Checkpoint> checkpoint_of(StoredModel model) {
  const DecoderConfig& config = model.config;
  if (config.heads % config.kv_heads != 0)
    fail("it has {} heads, which is not a multiple of its {} key and value heads", config.heads, config.kv_heads);
  for (const float frequency : config.frequencies) {
    if (!std::isfinite(frequency) || frequency < 0) fail("its RoPE settings give a frequency of {}", frequency);
  }
  return std::make_unique<StoredCheckpoint>(std::move(model));
}

}  // namespace hexane
