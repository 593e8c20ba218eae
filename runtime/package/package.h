// A package (.hxn) is a header, a FlatBuffers index, and page-aligned blobs. docs/package-format.md describes it.
#pragma once

#include <memory>
#include <vector>

#include "runtime/base/file.h"
#include "runtime/base/tensor.h"
#include "runtime/package/index_generated.h"

namespace hexane {

constexpr uint32_t kFormatVersion = 1;

// The index's own representation of a list of tables.
template <typename T>
using List = std::vector<std::unique_ptr<T>>;

template <typename T>
T& append(List<T>& list) {
  return *list.emplace_back(std::make_unique<T>());
}

// Of a Port or a Value.
TensorSpec spec_of(const auto& entry) { return {entry.name, static_cast<DataType>(entry.type), entry.shape}; }

std::vector<TensorSpec> specs_of(const List<index::PortT>& ports);

// A package, mapped and wholly verified: every byte is as it was written, and every index in it is in range.
class Package {
 public:
  explicit Package(const Path& path);

  uint32_t format_version() const { return format_version_; }
  size_t size() const { return file_.bytes().size(); }
  const index::IndexT& index() const { return index_; }
  Bytes blob(uint32_t number) const;

  // The method's position. Fails, listing the methods, if there is none of that name.
  size_t find_method(std::string_view name) const;

 private:
  MappedFile file_;
  uint32_t format_version_ = 0;
  index::IndexT index_;
};

class PackageWriter {
 public:
  index::IndexT& index() { return index_; }

  // Returns the blob's number. Equal blobs are stored once.
  uint32_t add_blob(std::vector<uint8_t> bytes);

  void write(const Path& path);

 private:
  index::IndexT index_;
  std::vector<std::vector<uint8_t>> blobs_;
};

}  // namespace hexane
