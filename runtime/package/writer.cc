#include <cstring>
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
  for (uint32_t number = 0; number < blobs_.size(); ++number) {
    if (index_.blobs[number]->hash == checksum && blobs_[number] == bytes) return number;
  }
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
  std::vector<Bytes> pieces(1);
  uint64_t end = serialise(index_).size();
  for (size_t number = 0; number < blobs_.size(); ++number) {
    index::BlobT& blob = *index_.blobs[number];
    blob.offset = page_aligned(end);
    pieces.push_back(Bytes(zeros).first(blob.offset - end));
    pieces.emplace_back(blobs_[number]);
    end = blob.offset + blob.size;
  }

  start_ = serialise(index_);
  PackageHeader header{.format_version = kFormatVersion,
                       .index_bytes = static_cast<uint32_t>(start_.size() - sizeof(PackageHeader)),
                       .file_bytes = end};
  std::memcpy(start_.data(), &header, sizeof(header));
  header.hash = hash(Bytes(start_).subspan(kHashedFrom));
  std::memcpy(start_.data(), &header, sizeof(header));
  pieces.front() = start_;

  PackageFiles result{std::move(pieces), {}};
  for (const auto& [checksum, bytes] : companions_) result.companions.emplace_back(bytes);
  return result;
}

void PackageFiles::write(const Path& path) const {
  namespace fs = std::filesystem;
  std::set<Path> current;
  for (const Bytes companion : companions) {
    fs::create_directory(companion_folder(path));
    write_file(*current.insert(companion_path(path, hash(companion))).first, {&companion, 1});
  }
  write_file(path, pieces);

  std::error_code absent;
  for (const Path& file : fs::directory_iterator(companion_folder(path), absent)) {
    const bool ours = file == companion_path(path, std::strtoull(text_of(file.stem()).c_str(), nullptr, 16));
    if (ours && !current.contains(file)) fs::remove(file);
  }
  if (fs::is_directory(companion_folder(path))) fs::remove(companion_folder(path), absent);  // only if it is empty
}

}  // namespace hexane
