#include "compiler/import/gguf/gguf.h"

#include <bit>
#include <cstring>

#include "compiler/import/checkpoint/vocabulary.h"
#include "compiler/import/gguf/config.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

using nlohmann::json;

constexpr size_t kMaxHeaderBytes = 128 << 20;
constexpr size_t kMaxKeys = 1 << 16;
constexpr size_t kMaxValues = 6 * kMaxVocabulary;  // tokens, scores, types and merges
constexpr int kMaxDepth = 4;

// No count in the file is trusted for an allocation: memory grows only with what has been read.
class HeaderReader {
 public:
  explicit HeaderReader(Bytes file) : file_(file) {}

  size_t position() const { return at_; }

  Bytes take(uint64_t size) {
    if (size > file_.size() - at_)
      fail("it needs {} bytes at offset {}, but the file ends at {}; it is truncated or damaged", size, at_,
           file_.size());
    if (size > kMaxHeaderBytes - at_) fail("its header is over the limit of {}", format_bytes(kMaxHeaderBytes));
    at_ += size;
    return file_.subspan(at_ - size, size);
  }

  template <typename T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  uint64_t count(std::string_view things, uint64_t most) {
    const auto claimed = number<uint64_t>();
    if (claimed > most) fail("it claims {} {}; the limit is {}", claimed, things, most);
    return claimed;
  }

  std::string text() { return std::string(as_text(take(number<uint64_t>()))); }

  json value(uint32_t type, int depth = 0) {
    // clang-format off
    switch (type) {
      case 0: return uint64_t{number<uint8_t>()};
      case 1: return int64_t{number<int8_t>()};
      case 2: return uint64_t{number<uint16_t>()};
      case 3: return int64_t{number<int16_t>()};
      case 4: return uint64_t{number<uint32_t>()};
      case 5: return int64_t{number<int32_t>()};
      case 6: return double{number<float>()};
      case 7: return number<uint8_t>() != 0;
      case 8: return text();
      case 9: return array(depth + 1);
      case 10: return number<uint64_t>();
      case 11: return number<int64_t>();
      case 12: return number<double>();
      default: fail("its type is {}, which GGUF does not define; the file is damaged", type);
    }
    // clang-format on
  }

 private:
  json array(int depth) {
    if (depth > kMaxDepth) fail("its arrays are nested more than {} deep", kMaxDepth);
    const auto type = number<uint32_t>();
    const uint64_t size = count("values", kMaxValues);
    values_ += size;
    if (values_ > kMaxValues) fail("the metadata has more than the limit of {} values", kMaxValues);
    json values = json::array();
    for (uint64_t i = 0; i < size; ++i) values.push_back(value(type, depth));
    return values;
  }

  Bytes file_;
  size_t at_ = 0;
  size_t values_ = 0;
};

const Storage& storage_numbered(uint32_t number) {
  const auto found = std::ranges::find(all_storage(), number, &Storage::gguf_number);
  if (found != all_storage().end() && found->decode != nullptr) return *found;
  std::vector<std::string_view> known;
  for (const Storage& storage : all_storage()) {
    if (storage.decode != nullptr) known.push_back(storage.name);
  }
  fail("its type is {}; Hexane reads {}",
       found == all_storage().end() ? formatted("number {}", number) : std::string(found->name), join(known));
}

// Returns the metadata, and the number of tensors that follow it.
std::pair<json, uint64_t> read_metadata(HeaderReader& reader, Bytes file) {
  if (!as_text(file).starts_with(kGgufMagic)) fail("it is not a GGUF file, since it does not start with \"GGUF\"");
  reader.take(kGgufMagic.size());
  const auto version = reader.number<uint32_t>();
  if (version == 2 << 24 || version == 3 << 24) fail("it is big-endian; Hexane reads little-endian GGUF");
  if (version != 2 && version != 3) fail("it is GGUF version {}; Hexane reads versions 2 and 3", version);
  const uint64_t tensor_count = reader.count("tensors", kMaxTensors);
  const uint64_t key_count = reader.count("metadata keys", kMaxKeys);

  json metadata = json::object();
  for (uint64_t i = 0; i < key_count; ++i) {
    const std::string key = reader.text();
    if (metadata.contains(key)) fail("it has the key '{}' twice", printable(key));
    metadata[key] = within(printable(key), [&] { return reader.value(reader.number<uint32_t>()); });
  }
  return {std::move(metadata), tensor_count};
}

}  // namespace

json gguf_metadata(Bytes file) {
  HeaderReader reader(file);
  return read_metadata(reader, file).first;
}

json add_gguf(StoredTensors& all, Bytes file) {
  HeaderReader reader(file);
  auto [metadata, tensor_count] = read_metadata(reader, file);
  const Settings general(metadata, "general.");
  if (general.has("architecture")) family_of_gguf(metadata);
  const uint64_t alignment = general.count("alignment", 1 << 30, 32);
  if (!std::has_single_bit(alignment)) general.refuse("alignment", "it must be a power of two");

  struct Entry {
    std::string name;
    Shape shape = {};
    uint32_t type = 0;
    uint64_t offset = 0;
  };
  std::vector<Entry> entries;
  while (entries.size() < tensor_count) {
    Entry& entry = entries.emplace_back(Entry{reader.text()});
    const auto rank = reader.number<uint32_t>();
    if (rank > kMaxRank) fail("tensor {} claims {} axes; the limit is {}", printable(entry.name), rank, kMaxRank);
    // The innermost axis comes first.
    for (uint32_t axis = 0; axis < rank; ++axis) entry.shape.insert(entry.shape.begin(), reader.number<int64_t>());
    entry.type = reader.number<uint32_t>();
    entry.offset = reader.number<uint64_t>();
  }

  const Bytes data = file.subspan(std::min(file.size(), (reader.position() + alignment - 1) / alignment * alignment));
  StoredTensors tensors;
  for (const Entry& entry : entries) {
    within("tensor " + printable(entry.name), [&] {
      if (entry.offset % alignment != 0) fail("its offset {} is not a multiple of {}", entry.offset, alignment);
      if (!tensors.emplace(entry.name, tensor_at(data, entry.offset, storage_numbered(entry.type), entry.shape)).second)
        fail("the file has it twice");
    });
  }
  add_tensors(all, std::move(tensors));
  return std::move(metadata);
}

std::vector<std::string> gguf_parts(const std::string& name) {
  constexpr size_t kSuffix = std::string_view("-00001-of-00002.gguf").size();
  if (name.size() < kSuffix) return {name};
  const size_t stem = name.size() - kSuffix;
  const size_t count = whole_number<size_t>(std::string_view(name).substr(stem + 10, 5)).value_or(0);
  std::vector<std::string> parts;
  while (parts.size() < std::min(count, kMaxShards))
    parts.push_back(formatted("{}-{:05}-of-{:05}.gguf", name.substr(0, stem), parts.size() + 1, count));
  if (std::ranges::find(parts, name) == parts.end()) return {name};
  return parts;
}

Checkpoint open_gguf(const Path& path) {
  const std::vector<std::string> parts = gguf_parts(path.filename().string());
  StoredModel model{.config = {}, .gguf = true};
  const auto metadata = std::make_shared<json>();
  for (const std::string& name : parts) {
    const Path part = path.parent_path() / name;
    if (!std::filesystem::exists(part)) fail("its shard {} is missing; download it too", name);
    const Bytes file = model.files.emplace_back(map_model_file(part)).bytes();
    const auto add = [&] { return add_gguf(model.tensors, file); };
    json own = parts.size() == 1 ? add() : within(name, add);
    if (const Settings split(own, "split."); split["count"] != 0) {
      split.expect("count", parts.size(),
                   formatted("by its name the model has {}; parts are named like x-00001-of-00002.gguf",
                             plural(parts.size(), "file")));
    }
    if (metadata->is_null()) *metadata = std::move(own);
  }
  model.config = config_of_gguf(*metadata, model.tensors);
  model.vocabulary = [metadata] { return vocabulary_of_gguf(*metadata); };
  return checkpoint_of(std::move(model));
}

}  // namespace hexane
