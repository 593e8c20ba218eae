#include "compiler/import/checkpoint/stored.h"

#include <sys/mman.h>

#include <atomic>
#include <bit>
#include <cmath>

#include "compiler/import/checkpoint/wanted.h"
#include "compiler/ir/builder.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

using Presence = StoredModel::Presence;

// A model's files. Their pages count as the process's memory once they have been read, so they are let go of now and
// then. The system still caches them.
class ModelFiles {
 public:
  explicit ModelFiles(std::vector<MappedFile> files) : files_(std::move(files)) {}

  uint64_t hash() {
    const auto of_one = [&](const MappedFile& file) {
      const uint64_t result = hexane::hash(file.bytes());
      count(file.bytes().size());
      return result;
    };
    return hexane::hash(bytes_of(map_to_vector(files_, of_one)));
  }

  // Is told of bytes that have been read. Threads may call it at once.
  void count(uint64_t bytes) {
    constexpr uint64_t kMostKept = 256 << 20;
    if (read_.fetch_add(bytes) + bytes < kMostKept) return;
    read_ = 0;
    for (const MappedFile& file : files_)
      madvise(const_cast<uint8_t*>(file.bytes().data()), file.bytes().size(), MADV_DONTNEED);
  }

 private:
  const std::vector<MappedFile> files_;
  std::atomic<uint64_t> read_ = 0;
};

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
  if (tensor.shape.size() > 1) {
    std::vector<float> rows(count * columns);
    for (int64_t row = 0; row < count; ++row) decode(first + row, &rows[row * columns]);
    return rows;
  }
  std::vector<float> all(columns);
  decode(0, all.data());
  return {all.begin() + first, all.begin() + first + count};
}

QuantisedMatrix read_blocks(const std::string& name, const StoredTensor& tensor) {
  const Storage& storage = *tensor.storage;
  QuantisedMatrix matrix{.rows = tensor.shape[0], .columns = tensor.shape[1], .bits = storage.format.bits};
  const int64_t across = matrix.columns / storage.block;
  matrix.integers.resize(matrix.rows * matrix.columns);
  int8_t* to = matrix.integers.data();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const uint8_t* from = &tensor.bytes[row * across * storage.block_bytes];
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
LazyWeights::Part lazy_part(const std::string& name, const StoredTensor& tensor,
                            const std::shared_ptr<ModelFiles>& files) {
  const auto read = [name, tensor, files](int64_t first, int64_t count) {
    files->count(tensor.bytes.size() / tensor.shape[0] * count);
    return read_rows(name, tensor, first, count);
  };
  LazyWeights::Part part{name, tensor.shape[0], read};
  if (tensor.storage->block > 1) part.quantised_as = tensor.storage->name;
  part.format = tensor.storage->format;
  if (part.format.bits == 0) return part;
  part.blocks = [name, tensor, files] {
    files->count(tensor.bytes.size());
    return read_blocks(name, tensor);
  };
  return part;
}

// A file's own integers are kept if the order moves whole blocks of them.
LazyWeights::Part take_columns(LazyWeights::Part part, const Shape& columns) {
  const auto take = [columns]<typename T>(const std::vector<T>& values, size_t group) {
    const size_t width = columns.size() / group;
    std::vector<T> taken(values.size());
    for (size_t i = 0; i < taken.size(); ++i) taken[i] = values[i - i % width + columns[i % width * group] / group];
    return taken;
  };
  part.read = [read = part.read, take](int64_t first, int64_t count) { return take(read(first, count), 1); };
  constexpr int64_t kBlock = QuantisedMatrix::kBlock;
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    if (columns[i] != columns[i - i % kBlock] / kBlock * kBlock + i % kBlock) part.format = {}, part.blocks = {};
  }
  if (!part.blocks) return part;
  part.blocks = [blocks = part.blocks, take] {
    QuantisedMatrix matrix = blocks();
    matrix.integers = take(matrix.integers, 1);
    matrix.scales = take(matrix.scales, kBlock);
    matrix.offsets = take(matrix.offsets, kBlock);
    return matrix;
  };
  return part;
}

LazyWeights::Part as_in_transformers(LazyWeights::Part gguf, const WantedTensor& wanted) {
  if (wanted.gguf_row)
    gguf = take_rows(gguf, map_to_vector(axes_between(0, wanted.shape[0]), std::cref(wanted.gguf_row)));
  if (wanted.gguf_column)
    gguf = take_columns(gguf, map_to_vector(axes_between(0, wanted.shape[1]), std::cref(wanted.gguf_column)));
  return wanted.from_gguf != nullptr ? map_weights(gguf, wanted.from_gguf) : gguf;
}

void check_sizes(const TransformerConfig& config) {
  if (config.heads % config.kv_heads != 0)
    fail("it has {} heads, which is not a multiple of its {} key and value heads", config.heads, config.kv_heads);
  if (const DeltaConfig& delta = config.delta; delta.key_heads > 0 && delta.value_heads % delta.key_heads != 0) {
    fail("its linear attention has {} heads of values, which is not a multiple of its {} heads of keys",
         delta.value_heads, delta.key_heads);
  }
  if (config.conv_taps == 1) fail("its convolutions have 1 tap; they must have from 2 to {}", kMaxTaps);
  for (const LayerConfig& layer : config.layers) {
    for (const float frequency : concatenated(layer.rope.inv_freq, layer.rope.long_inv_freq)) {
      if (!std::isfinite(frequency) || frequency < 0) fail("its RoPE settings give a frequency of {}", frequency);
    }
    if (const double factor = layer.rope.attention_factor; !(factor > 1e-3 && factor < 1e3))
      fail("its RoPE settings give an attention factor of {}", factor);
  }
}

}  // namespace

MappedFile map_model_file(const Path& path) {
  MappedFile file(path);
  if (file.text().starts_with("version https://git-lfs"))
    fail("{} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`", path.filename().string());
  return file;
}

const Family& find_family(const std::string& name, std::string Family::* kind) {
  std::vector<std::string> names;
  for (const Family& family : families()) {
    if (family.*kind == name) return family;
    if (std::ranges::count(names, family.*kind) == 0) names.push_back(family.*kind);
  }
  fail("its family is '{}'; the language models that Hexane reads are {}", printable(name), join(names));
}

int64_t checked_head_size(int64_t size, std::string_view what) {
  if (size < 2 || size > kMaxHeadSize || size % 2 != 0)
    fail("{} is {}; that must be even, and from 2 to {}", what, size, kMaxHeadSize);
  return size;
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
  check_sizes(model.config);
  const auto files = std::make_shared<ModelFiles>(std::move(model.files));
  Checkpoint checkpoint{
      .config = model.config, .vocabulary = model.vocabulary, .gguf = {model.config.family->gguf_name}};
  for (const WantedTensor& wanted : wanted_tensors(model)) {
    if (!wanted.gguf_name.empty() && !wanted.gguf_column && wanted.from_gguf == nullptr)
      checkpoint.gguf.tensors[wanted.gguf_name] = {
          wanted.name, wanted.gguf_row ? wanted.gguf_row : WantedTensor::Order(std::identity())};
    if (wanted.presence == Presence::kNever) continue;
    const std::string& name = model.gguf ? wanted.gguf_name : wanted.name;
    const auto found = model.tensors.extract(name);
    if (!found && wanted.presence == Presence::kOptional) continue;
    if (!found) fail("it has no tensor {}, which its configuration calls for", name);
    const Shape shape = model.gguf && wanted.shape.size() == 3 ? Shape{wanted.shape[0], wanted.shape[2]} : wanted.shape;
    if (found.mapped().shape != shape)
      fail("tensor {} is {}, but the configuration calls for {}", name, to_string(found.mapped().shape),
           to_string(shape));
    const LazyWeights::Part part = lazy_part(wanted.name, found.mapped(), files);
    checkpoint.tensors[wanted.name] = model.gguf ? as_in_transformers(part, wanted) : part;
  }
  if (!model.tensors.empty()) {
    fail("tensor {} has no place in the {} model that its configuration describes; without it, results would be wrong",
         printable(model.tensors.begin()->first), model.config.family->name);
  }
  checkpoint.hash = [files] { return files->hash(); };
  return checkpoint;
}

}  // namespace hexane
