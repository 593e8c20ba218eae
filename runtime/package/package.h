// A package (.hxn) is a header, a FlatBuffers index, and page-aligned blobs. docs/package-format.md describes it.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/base/file.h"
#include "runtime/base/output.h"
#include "runtime/base/tensor.h"
#include "runtime/package/index_generated.h"

namespace hexane {

constexpr uint32_t kFormatVersion = 3;
constexpr uint32_t kOldestFormatVersion = 2;
constexpr FileKind kPackageFile{"a package", "\x89HXN", ".hxn"};

// The index's own representation of a list of tables.
template <typename T>
using List = std::vector<std::unique_ptr<T>>;

template <typename T>
T& append(List<T>& list) {
  return *list.emplace_back(std::make_unique<T>());
}

// Of a Port or a Value.
TensorSpec spec_of(const auto& entry) { return {entry.name, static_cast<DataType>(entry.type), entry.shape}; }

void record_spec(const TensorSpec& spec, auto& entry) {
  entry.name = spec.name;
  entry.type = static_cast<int>(spec.type);
  entry.shape = spec.shape;
}

std::vector<TensorSpec> specs_of(const List<index::PortT>& ports);

// A package and its companions, as views of bytes that the caller keeps.
struct PackageFiles {
  std::vector<Bytes> pieces;  // of the package itself
  std::vector<Bytes> companions;

  // Refuses to replace an input or a file of another kind. Also removes the companions of the package that this one
  // replaces.
  void write(const Path& path) const;
};

// A package, wholly verified: every byte is as it was written, and every index in it is in range. `cp` and `adb push`
// overwrite a file in place, so nothing is mapped: what is read later is a copy, and is verified again.
class Package {
 public:
  explicit Package(const Path& path);

  // From memory, with the same checks. The bytes must outlive the package, unchanged.
  explicit Package(PackageFiles files);
  explicit Package(Bytes bytes) : Package(PackageFiles{{bytes}, {}}) {}

  // For messages: its path, if it has one.
  std::string name() const { return path_.empty() ? "the package in memory" : text_of(path_); }
  uint32_t format_version() const { return format_version_; }
  uint64_t size() const { return file_.size(); }
  // The checksum of its index, which has those of the blobs.
  uint64_t identity() const { return identity_; }
  const index::IndexT& index() const { return index_; }

  uint64_t blob_size(uint32_t number) const;
  std::vector<uint8_t> read_blob(uint32_t number) const;
  void read_blob(uint32_t number, std::span<uint8_t> bytes) const;
  std::vector<uint8_t> read_whole() const;

  // A file that was written beside the package, and that only the host needs. Fails if it is missing or differs.
  std::vector<uint8_t> read_companion(uint64_t hash) const;

  // The method's position. Fails, listing the methods, if there is none of that name.
  size_t find_method(std::string_view name) const;

 private:
  void verify();

  Path path_;
  OpenFile file_;
  std::vector<Bytes> companions_;  // of a package in memory
  uint32_t format_version_ = 0;
  uint64_t identity_ = 0;
  index::IndexT index_;
};

class PackageWriter {
 public:
  index::IndexT& index() { return index_; }

  // Returns the blob's number. Equal blobs are stored once.
  uint32_t add_blob(std::vector<uint8_t> bytes);

  // Returns the companion's hash.
  uint64_t add_companion(std::vector<uint8_t> bytes);

  // Valid until the writer is changed.
  PackageFiles files();

 private:
  index::IndexT index_;
  std::vector<uint8_t> start_;
  std::vector<std::vector<uint8_t>> blobs_;
  std::multimap<uint64_t, uint32_t> blobs_by_hash_;
  std::map<uint64_t, std::vector<uint8_t>> companions_;
};

}  // namespace hexane
