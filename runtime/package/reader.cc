#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/package/header.h"
#include "runtime/package/package.h"
#include "runtime/package/schema.h"

namespace hexane {
namespace {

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
  require_whole(first.size() == sizeof(PackageHeader), "truncated inside its header");
  const PackageHeader header = header_of(bytes_of(first));
  require_whole(file.size() >= header.file_bytes,
                formatted("truncated to {} of {} bytes", file.size(), header.file_bytes));
  require_whole(file.size() == header.file_bytes, formatted("it has {} bytes, not {}", file.size(), header.file_bytes));

  std::vector<uint8_t> start = file.read(0, std::min(sizeof(header) + uint64_t{header.index_bytes}, file.size()));
  require_unchanged(as_text(start).starts_with(first));
  require_whole(
      start.size() == sizeof(header) + header.index_bytes && hash(Bytes(start).subspan(kHashedFrom)) == header.hash,
      "the index fails its checksum");
  if (header.format_version > kFormatVersion) {
    fail("the package has format {}, and this Hexane reads up to {}; upgrade Hexane", header.format_version,
         kFormatVersion);
  }
  if (header.format_version < kOldestFormatVersion)
    fail("the package has format {}, from before Hexane's first release; compile it again", header.format_version);
  return start;
}

// Blobs lie in order with zeros between them, so no byte of the file goes unchecked.
void check_blobs(const OpenFile& file, size_t end, const List<index::BlobT>& blobs) {
  for (const auto& blob : blobs) {
    require_whole(
        blob->offset == page_aligned(end) && blob->offset <= file.size() && blob->size <= file.size() - blob->offset,
        "a blob is out of place");
    require_whole(std::ranges::all_of(file.read(end, blob->offset - end), [](uint8_t byte) { return byte == 0; }) &&
                      file.hash(blob->offset, blob->size) == blob->hash,
                  formatted("the data near byte {} fails its checksum", blob->offset));
    end = blob->offset + blob->size;
  }
  require_whole(end == file.size(), "bytes follow its last blob");
}

}  // namespace

std::vector<TensorSpec> specs_of(const List<index::PortT>& ports) {
  return map_to_vector(ports, [](const auto& port) { return spec_of(*port); });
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
    index_ = read_index(Bytes(start).subspan(sizeof(header)));
    check_blobs(file_, start.size(), index_.blobs);
  });
}

uint64_t Package::blob_size(uint32_t number) const {
  require_whole(number < index_.blobs.size(), "a blob is missing");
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
