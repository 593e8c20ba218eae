#include <algorithm>
#include <cstring>
#include <utility>

#include "dsp/wire/memory.h"
#include "runtime/base/error.h"
#include "runtime/package/header.h"
#include "runtime/package/package.h"

namespace hexane {
namespace {

void require(bool condition, std::string_view problem) {
  if (!condition) fail("the package is damaged ({}); copy or compile it again", problem);
}

void require_unchanged(bool condition) {
  if (!condition) fail("the file was overwritten while it was open; open it again");
}

PackageHeader header_of(Bytes start) {
  PackageHeader header;
  std::memcpy(&header, start.data(), sizeof(header));
  return header;
}

// The header and the index.
std::vector<uint8_t> read_start(const OpenFile& file) {
  const std::string first = file.start(sizeof(PackageHeader));
  if (first.empty() || !as_text(PackageHeader::kMagic).starts_with(first.substr(0, PackageHeader::kMagic.size()))) {
    fail("not a Hexane package, or a damaged one; `hexane compile` makes a package from a model");
  }
  require(first.size() == sizeof(PackageHeader), "truncated inside its header");
  const PackageHeader header = header_of(bytes_of(first));
  require(file.size() >= header.file_bytes, formatted("truncated to {} of {} bytes", file.size(), header.file_bytes));
  require(file.size() == header.file_bytes, formatted("it has {} bytes, not {}", file.size(), header.file_bytes));

  std::vector<uint8_t> start = file.read(0, std::min(sizeof(header) + uint64_t{header.index_bytes}, file.size()));
  require_unchanged(as_text(start).starts_with(first));
  require(start.size() == sizeof(header) + header.index_bytes && hash(Bytes(start).subspan(kHashedFrom)) == header.hash,
          "the index fails its checksum");
  if (header.format_version > kFormatVersion) {
    fail("the package has format {}, and this Hexane reads up to {}; upgrade Hexane", header.format_version,
         kFormatVersion);
  }
  return start;
}

// FlatBuffers' verifier aligns only a vector's length, which is not enough for elements of 8 bytes.
template <typename T>
void check_alignment(const flatbuffers::Vector<T>* vector) {
  require(vector->size() == 0 || reinterpret_cast<uintptr_t>(vector->Data()) % sizeof(T) == 0, "a list is misaligned");
}

void check_alignment(const index::Partition& partition) {
  for (const auto* value : *partition.values()) check_alignment(value->shape());
  for (const auto* node : *partition.nodes()) {
    if (node->attributes() == nullptr) continue;
    for (const auto* attribute : *node->attributes()) check_alignment(attribute->values());
  }
  const index::QnnProgram* program = partition.program_as_QnnProgram();
  while (program != nullptr && program->step() != nullptr) {
    check_alignment(program->step()->shard_hashes());
    program = program->step()->head();
  }
}

void check_alignment(const index::Index& index) {
  for (const auto* method : *index.methods()) {
    for (const auto* port : *method->inputs()) check_alignment(port->shape());
    for (const auto* port : *method->outputs()) check_alignment(port->shape());
  }
  for (const auto* target : *index.targets()) {
    for (const auto* plan : *target->plans()) {
      for (const auto* partition : *plan->partitions()) check_alignment(*partition);
      if (plan->output_parts() == nullptr) continue;
      for (const auto* part : *plan->output_parts()) check_alignment(part->value()->shape());
    }
  }
}

// Blobs lie in order with zeros between them, so no byte of the file goes unchecked.
void check_blobs(const OpenFile& file, size_t end, const List<index::BlobT>& blobs) {
  for (const auto& blob : blobs) {
    require(
        blob->offset == page_aligned(end) && blob->offset <= file.size() && blob->size <= file.size() - blob->offset,
        "a blob is out of place");
    require(std::ranges::all_of(file.read(end, blob->offset - end), [](uint8_t byte) { return byte == 0; }) &&
                file.hash(blob->offset, blob->size) == blob->hash,
            formatted("the data near byte {} fails its checksum", blob->offset));
    end = blob->offset + blob->size;
  }
  require(end == file.size(), "bytes follow its last blob");
}

void check_partition(const index::PartitionT& partition) {
  const auto check_values = [&](const std::vector<uint32_t>& ids) {
    require(std::ranges::all_of(ids, [&](uint32_t id) { return id < partition.values.size(); }), "a value is missing");
  };
  check_values(partition.inputs);
  check_values(partition.outputs);
  for (const auto& node : partition.nodes) {
    check_values(node->inputs);
    check_values(node->outputs);
  }
}

void check_part(const index::OutputPartT& part, const index::MethodT& method) {
  const Shape& shape = part.value->shape;
  require(part.output < method.outputs.size() && part.strides.size() == shape.size() && element_count(shape) > 0 &&
              (part.value->gains.empty() || spec_of(*part.value).type == DataType::kFloat32),
          "a part of an output is malformed");
  int64_t last = part.offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * part.strides[axis];
  require(last < element_count(method.outputs[part.output]->shape), "a part lies outside its output");
}

void check_index(const index::IndexT& index) {
  require(!index.methods.empty() && !index.targets.empty(), "it has no method or no target");
  const index::PreprocessingT& preprocessing = *index.preprocessing;
  require(!preprocessing.mean.empty() && preprocessing.mean.size() == preprocessing.std.size(),
          "its mean and std differ in length");
  for (const auto& method : index.methods) {
    for (const auto& port : method->inputs) spec_of(*port).bytes();
    for (const auto& port : method->outputs) spec_of(*port).bytes();
  }
  for (const auto& method : index.methods) {
    const auto is_by_token = [](const List<index::PortT>& ports, size_t rank) {
      return ports.size() == 1 && ports[0]->shape.size() == rank && element_count(ports[0]->shape) > 0;
    };
    require(!index.language_model || (is_by_token(method->inputs, 2) && is_by_token(method->outputs, 3)),
            "a method does not turn tokens into logits");
  }
  for (const auto& target : index.targets) {
    require(target->plans.size() == index.methods.size(), "a target lacks a method");
    for (size_t method = 0; const auto& plan : target->plans) {
      for (const auto& part : plan->output_parts) check_part(*part, *index.methods[method]);
      ++method;
      require(!index.language_model || plan->partitions.size() == 1, "a step is in several parts");
      for (const auto& partition : plan->partitions) check_partition(*partition);
    }
  }
}

// Format 1 kept every activation of the hvx engine as whole 8-bit planes.
void migrate_placements(index::PartitionT& partition) {
  for (const auto& value : partition.values) {
    if (!value->placement || value->placement->channels() == 0) continue;
    const index::Placement at = *std::exchange(value->placement, nullptr);
    index::ArrangementT& arrangement = *(value->arrangement = std::make_unique<index::ArrangementT>());
    arrangement.buffer = at.buffer();
    arrangement.offset = at.offset();
    arrangement.pitch = wire::Layout{at.outer(), at.channels(), at.inner()}.vectors() * wire::kVectorBytes;
    arrangement.zipped = true;
    arrangement.strides = {{at.outer(), 0, at.inner()}, {at.channels(), 1, 0}, {at.inner(), 0, 1}};
  }
}

void migrate(index::IndexT& index) {
  for (const auto& target : index.targets) {
    for (const auto& plan : target->plans) {
      for (const auto& partition : plan->partitions) migrate_placements(*partition);
    }
  }
}

}  // namespace

std::vector<TensorSpec> specs_of(const List<index::PortT>& ports) {
  std::vector<TensorSpec> specs;
  specs.reserve(ports.size());
  for (const auto& port : ports) specs.push_back(spec_of(*port));
  return specs;
}

Package::Package(const Path& path) : path_(path), file_(path) {
  record_input(path);
  verify();
}

Package::Package(PackageFiles files) : file_(std::move(files.pieces)), companions_(std::move(files.companions)) {
  verify();
}

void Package::verify() {
  within(name(), [&] {
    const std::vector<uint8_t> start = read_start(file_);
    const PackageHeader header = header_of(start);
    format_version_ = header.format_version;
    identity_ = header.hash;
    const Bytes index = Bytes(start).subspan(sizeof(header));
    require(index.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "the index is too large");
    constexpr uint32_t kMaxDepth = 16;
    flatbuffers::Verifier verifier(index.data(), index.size(), kMaxDepth, /*_max_tables=*/index.size() / 4);
    require(index::VerifyIndexBuffer(verifier), "the index is malformed");
    const index::Index& root = *index::GetIndex(index.data());
    check_alignment(root);
    root.UnPackTo(&index_);
    check_blobs(file_, start.size(), index_.blobs);
    check_index(index_);
    if (format_version_ == 1) migrate(index_);
  });
}

uint64_t Package::blob_size(uint32_t number) const {
  require(number < index_.blobs.size(), "a blob is missing");
  return index_.blobs[number]->size;
}

std::vector<uint8_t> Package::read_blob(uint32_t number) const {
  std::vector<uint8_t> bytes(blob_size(number));
  read_blob(number, bytes);
  return bytes;
}

void Package::read_blob(uint32_t number, std::span<uint8_t> bytes) const {
  bytes = bytes.first(blob_size(number));
  within(name(), [&] {
    file_.read(index_.blobs[number]->offset, bytes);
    require_unchanged(hash(bytes) == index_.blobs[number]->hash);
  });
}

std::vector<uint8_t> Package::read_whole() const {
  std::vector<uint8_t> bytes = within(name(), [&] {
    std::vector<uint8_t> start = read_start(file_);
    require_unchanged(header_of(start).hash == identity_);
    return start;
  });
  bytes.resize(size());
  for (uint32_t i = 0; i < index_.blobs.size(); ++i) read_blob(i, std::span(bytes).subspan(index_.blobs[i]->offset));
  return bytes;
}

std::vector<uint8_t> Package::read_companion(uint64_t expected) const {
  if (path_.empty()) {
    const auto found = std::ranges::find(companions_, expected, hash);
    if (found == companions_.end()) fail("{} has no companion {:016x}.onnx; open it from its file", name(), expected);
    return {found->begin(), found->end()};
  }
  // They are written beside the package itself, but a store such as the hub's cache links each file on its own.
  const Path beside_link = companion_path(path_, expected);
  const Path path = std::filesystem::exists(beside_link) ? beside_link : companion_path(link_target(path_), expected);
  const OpenFile file(path);
  return within(text_of(path), [&] {
    std::vector<uint8_t> bytes = file.read(0, file.size());
    if (hash(bytes) != expected) fail("it is damaged");
    return bytes;
  });
}

size_t Package::find_method(std::string_view name) const {
  const auto found = std::ranges::find(index_.methods, name, &index::MethodT::name);
  if (found == index_.methods.end()) {
    fail(Code::kUsage, "the package has no method '{}'; it has {}", name,
         join(index_.methods, ", ", &index::MethodT::name));
  }
  return found - index_.methods.begin();
}

}  // namespace hexane
