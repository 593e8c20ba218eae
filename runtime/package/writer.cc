#include <cstring>
#include <list>
#include <set>

#include "runtime/package/header.h"
#include "runtime/package/package.h"

namespace hexane {
namespace {

// A header's worth of zeros, then the index.
std::vector<uint8_t> serialise(const index::IndexT& index) {
  flatbuffers::FlatBufferBuilder builder;
  builder.ForceDefaults(true);  // so that filling in the blobs' offsets does not change the size
  builder.Finish(index::Index::Pack(builder, &index));
  std::vector<uint8_t> bytes(sizeof(PackageHeader) + builder.GetSize());
  std::memcpy(&bytes[sizeof(PackageHeader)], builder.GetBufferPointer(), builder.GetSize());
  return bytes;
}

}  // namespace

uint32_t PackageWriter::add_blob(std::vector<uint8_t> bytes) {
  const uint64_t checksum = hash(bytes);
  for (auto [entry, end] = blobs_by_hash_.equal_range(checksum); entry != end; ++entry) {
    if (blobs_[entry->second] == bytes) return entry->second;
  }
  blobs_by_hash_.emplace(checksum, blobs_.size());
  index::BlobT& blob = append(index_.blobs);
  blob.size = bytes.size();
  blob.hash = checksum;
  blobs_.push_back(std::move(bytes));
  return blobs_.size() - 1;
}

uint64_t PackageWriter::add_companion(std::vector<uint8_t> bytes) {
  const uint64_t checksum = hash(bytes);
  companions_[checksum] = std::move(bytes);
  return checksum;
}

PackageFiles PackageWriter::files() {
  static const std::vector<uint8_t> zeros(page_aligned(1));
  PackageFiles result{std::vector<Bytes>(1), {}};
  uint64_t end = serialise(index_).size();
  for (size_t number = 0; number < blobs_.size(); ++number) {
    index::BlobT& blob = *index_.blobs[number];
    blob.offset = page_aligned(end);
    result.pieces.push_back(Bytes(zeros).first(blob.offset - end));
    result.pieces.emplace_back(blobs_[number]);
    end = blob.offset + blob.size;
  }

  start_ = serialise(index_);
  PackageHeader header{.format_version = kFormatVersion,
                       .index_bytes = static_cast<uint32_t>(start_.size() - sizeof(PackageHeader)),
                       .file_bytes = end};
  std::memcpy(start_.data(), &header, sizeof(header));
  header.hash = hash(Bytes(start_).subspan(kHashedFrom));
  std::memcpy(start_.data(), &header, sizeof(header));
  result.pieces.front() = start_;
  for (const auto& [checksum, bytes] : companions_) result.companions.emplace_back(bytes);
  return result;
}

void PackageFiles::write(const Path& path) const {
  namespace fs = std::filesystem;
  check_output(path, kPackageFile);
  const Path target = link_target(path);
  const Path folder = companion_folder(target);
  std::list<Temporary> added;  // which are of no use unless the package follows
  if (!companions.empty() && !fs::exists(fs::symlink_status(folder)))
    fs::create_directory(added.emplace_back(folder).path());
  std::set<Path> current;
  for (const Bytes companion : companions) {
    const Path& file = *current.insert(companion_path(target, hash(companion))).first;
    if (!fs::exists(file)) added.emplace_back(file);
    write_file(file, {&companion, 1});
  }
  write_file(path, pieces, [&] { std::ranges::for_each(added, &Temporary::keep); });

  if (fs::is_symlink(folder)) return;  // which may be another package's too
  std::error_code absent;
  bool has_removed = false;
  for (const Path& file : fs::directory_iterator(folder, absent)) {
    const bool is_stale = !current.contains(file) && file.extension() == ".onnx" && fs::is_regular_file(file) &&
                          !is_input(file) && file == companion_path(target, hash_of_file(file));
    if (is_stale) has_removed = fs::remove(file);
  }
  if (has_removed) fs::remove(folder, absent);  // only if it is empty
}

}  // namespace hexane
