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
  bool has_rope = false;
};

std::vector<WantedTensor> wanted_tensors(const StoredModel& model) {
  const TransformerConfig& c = model.config;
  const int64_t queries = c.heads * c.head_dim, keys = c.kv_heads * c.head_dim;
  const Presence input_biases = c.family->qkv_bias ? Presence::kAlways : model.attention_biases;
  const Presence head_norms = c.family->qk_norm ? Presence::kAlways : Presence::kNever;
  // For a matrix, `presence` is that of its bias.
  const WantedTensor parts[] = {
      {"input_layernorm", "attn_norm", {c.hidden_size}},
      {"self_attn.q_proj", "attn_q", {queries, c.hidden_size}, input_biases, true},
      {"self_attn.k_proj", "attn_k", {keys, c.hidden_size}, input_biases, true},
      {"self_attn.v_proj", "attn_v", {keys, c.hidden_size}, input_biases},
      {"self_attn.q_norm", "attn_q_norm", {c.head_dim}, head_norms},
      {"self_attn.k_norm", "attn_k_norm", {c.head_dim}, head_norms},
      {"self_attn.o_proj", "attn_output", {c.hidden_size, queries}, model.attention_biases},
      {"post_attention_layernorm", "ffn_norm", {c.hidden_size}},
      {"mlp.gate_proj", "ffn_gate", {c.intermediate_size, c.hidden_size}, model.mlp_biases},
      {"mlp.up_proj", "ffn_up", {c.intermediate_size, c.hidden_size}, model.mlp_biases},
      {"mlp.down_proj", "ffn_down", {c.hidden_size, c.intermediate_size}, model.mlp_biases},
  };

  std::vector<WantedTensor> wanted = {
      {"model.embed_tokens.weight", "token_embd.weight", {c.vocab_size, c.hidden_size}},
      {"model.norm.weight", "output_norm.weight", {c.hidden_size}},
      {"lm_head.weight", "output.weight", {c.vocab_size, c.hidden_size}, model.head},
  };
  for (int64_t layer = 0; layer < c.layers; ++layer) {
    for (const WantedTensor& part : parts) {
      const auto add = [&](std::string_view kind, const Shape& shape, Presence presence) {
        wanted.push_back({formatted("model.layers.{}.{}.{}", layer, part.name, kind),
                          formatted("blk.{}.{}.{}", layer, part.gguf_name, kind), shape, presence, part.has_rope});
      };
      const bool matrix = part.shape.size() == 2;
      add("weight", part.shape, matrix ? Presence::kAlways : part.presence);
      if (matrix) add("bias", {part.shape[0]}, part.presence);
    }
  }
  return wanted;
}

// Returns the tensors under the names that `transformers` uses.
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
    if (wanted.has_rope && model.gguf && model.config.family->gguf_interleaves_heads)
      tensor.interleaved_head = model.config.head_dim;
    checked.emplace(wanted.name, std::move(tensor));
  }
  if (!model.tensors.empty()) {
    fail("tensor {} has no place in the {} model that its configuration describes; without it, results would be wrong",
         printable(model.tensors.begin()->first), model.config.family->name);
  }
  return checked;
}

// Where a row of a matrix, or an element of a vector, is in the file.
int64_t place_of(const StoredTensor& tensor, int64_t index) {
  if (tensor.interleaved_head == 0) return index;
  const int64_t within_head = index % tensor.interleaved_head, half = tensor.interleaved_head / 2;
  return index - within_head + within_head % half * 2 + within_head / half;
}

void check_finite(const std::string& name, std::span<const float> values) {
  // One more than the largest exponent carries into the sign. With no branch, the loop is vectorised.
  uint32_t carries = 0;
  for (const float value : values) carries |= (std::bit_cast<uint32_t>(value) & 0x7f800000) + 0x00800000;
  if (carries >> 31 != 0) fail("tensor {} holds a value that is not finite; download or convert the model again", name);
}

std::vector<float> read_rows(const std::string& name, const StoredTensor& tensor, int64_t first, int64_t count) {
  const Storage& storage = *tensor.storage;
  const int64_t columns = tensor.shape.back();
  const int64_t blocks = columns / storage.block;
  const auto decode = [&](int64_t row, float* to) {
    storage.decode(&tensor.bytes[row * blocks * storage.block_bytes], blocks, to);
    check_finite(name, {to, static_cast<size_t>(columns)});
  };
  if (tensor.shape.size() == 2) {
    std::vector<float> rows(count * columns);
    for (int64_t row = 0; row < count; ++row) decode(place_of(tensor, first + row), &rows[row * columns]);
    return rows;
  }
  std::vector<float> all(columns);
  decode(0, all.data());
  std::vector<float> elements(count);
  for (int64_t i = 0; i < count; ++i) elements[i] = all[place_of(tensor, first + i)];
  return elements;
}

QuantisedMatrix read_blocks(const std::string& name, const StoredTensor& tensor) {
  const Storage& storage = *tensor.storage;
  QuantisedMatrix matrix{.rows = tensor.shape[0], .columns = tensor.shape[1], .bits = storage.format.bits};
  const int64_t across = matrix.columns / storage.block;
  matrix.integers.resize(matrix.rows * matrix.columns);
  int8_t* to = matrix.integers.data();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const uint8_t* from = &tensor.bytes[place_of(tensor, row) * across * storage.block_bytes];
    for (int64_t block = 0; block < across; ++block, from += storage.block_bytes) {
      for (unsigned group = 0; group < storage.block / QuantisedMatrix::kBlock; ++group, to += matrix.group) {
        const auto [scale, offset] = storage.split(from, group, to);
        matrix.scales.push_back(scale);
        if (storage.format.kind == BlockFormat::Kind::kAffine) matrix.offsets.push_back(offset);
      }
    }
  }
  check_finite(name, matrix.scales);
  check_finite(name, matrix.offsets);
  return matrix;
}

// The part keeps the files mapped.
LazyWeights::Part lazy_part(const std::string& name, const StoredTensor& tensor, const std::shared_ptr<void>& files) {
  LazyWeights::Part part{name, tensor.shape[0], [name, tensor, files](int64_t first, int64_t count) {
                           return read_rows(name, tensor, first, count);
                         }};
  if (tensor.storage->block > 1) part.quantised_as = tensor.storage->name;
  part.format = tensor.storage->format;
  if (part.format.bits != 0) part.blocks = [name, tensor, files] { return read_blocks(name, tensor); };
  return part;
}

}  // namespace

MappedFile map_model_file(const Path& path) {
  MappedFile file(path);
  if (file.text().starts_with("version https://git-lfs"))
    fail("{} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`", path.filename().string());
  return file;
}

const Family& find_family(const std::string& name) {
  const auto found = std::ranges::find(families(), name, &Family::name);
  if (found == families().end()) {
    fail("its family is '{}'; the language models that Hexane reads are {}", printable(name),
         join(families(), ", ", &Family::name));
  }
  return *found;
}

std::vector<float> unscaled_inv_freq(double base, int64_t head_dim) {
  if (head_dim < 2 || head_dim > kMaxHeadSize || head_dim % 2 != 0)
    fail("its heads' size is {}; that must be even, and from 2 to {}", head_dim, kMaxHeadSize);
  std::vector<float> inv_freq(head_dim / 2);
  for (size_t i = 0; i < inv_freq.size(); ++i) inv_freq[i] = std::pow(base, -2.0 * i / head_dim);
  return inv_freq;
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

Checkpoint checkpoint_of(StoredModel model) {
  const TransformerConfig& config = model.config;
  if (config.heads % config.kv_heads != 0)
    fail("it has {} heads, which is not a multiple of its {} key and value heads", config.heads, config.kv_heads);
  for (const float frequency : config.inv_freq) {
    if (!std::isfinite(frequency) || frequency < 0) fail("its RoPE settings give a frequency of {}", frequency);
  }
  const auto files = std::make_shared<std::vector<MappedFile>>(std::move(model.files));
  Checkpoint checkpoint{.config = config, .vocabulary = model.vocabulary};
  for (const auto& [name, tensor] : checked_tensors(model)) checkpoint.tensors[name] = lazy_part(name, tensor, files);
  checkpoint.hash = [files] {
    return hash(bytes_of(map_to_vector(*files, [](const MappedFile& file) { return hash(file.bytes()); })));
  };
  return checkpoint;
}

}  // namespace hexane
