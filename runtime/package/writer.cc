#include <cstring>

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

void PackageWriter::write(const Path& path) {
  const std::vector<uint8_t> zeros(page_aligned(1));
  std::vector<Bytes> pieces(1);
  uint64_t end = serialise(index_).size();
  for (size_t number = 0; number < blobs_.size(); ++number) {
    index::BlobT& blob = *index_.blobs[number];
    blob.offset = page_aligned(end);
    pieces.push_back(Bytes(zeros).first(blob.offset - end));
    pieces.emplace_back(blobs_[number]);
    end = blob.offset + blob.size;
  }

  std::vector<uint8_t> start = serialise(index_);
  PackageHeader header{.format_version = kFormatVersion,
                       .index_bytes = static_cast<uint32_t>(start.size() - sizeof(PackageHeader)),
                       .file_bytes = end};
  std::memcpy(start.data(), &header, sizeof(header));
  header.hash = hash(Bytes(start).subspan(kHashedFrom));
  std::memcpy(start.data(), &header, sizeof(header));
  pieces.front() = start;
  write_file(path, pieces);
}

}  // namespace hexane
