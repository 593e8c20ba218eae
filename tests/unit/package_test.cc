#include "runtime/package/package.h"

#include <gtest/gtest.h>

#include <cstring>
#include <fstream>

#include "runtime/base/error.h"
#include "runtime/package/header.h"

namespace hexane {
namespace {

class PackageTest : public testing::Test {
 protected:
  PackageTest() {
    index::IndexT& index = writer.index();
    index.preprocessing = std::make_unique<index::PreprocessingT>();
    index.preprocessing->mean = index.preprocessing->std = {1};
    append(index.methods).name = "forward";
    index::PartitionT& partition = append(append(append(index.targets).plans).partitions);
    append(partition.values).name = "x";
    partition.inputs = partition.outputs = {0};
    partition.program.Set(index::CpuProgramT());
    writer.add_blob({1, 2, 3});
  }
  ~PackageTest() override { std::filesystem::remove(path); }

  std::vector<uint8_t> written() {
    writer.files().write(path);
    const MappedFile file(path);
    return {file.bytes().begin(), file.bytes().end()};
  }

  // Why these bytes do not open, which must be the same from a file and from memory; empty if they do.
  std::string refusal(Bytes bytes) const {
    std::filesystem::remove(path);
    std::ofstream(path, std::ios::binary) << as_text(bytes);
    const auto reason = [](const auto& source) -> std::string {
      try {
        const Package package(source);
        return "";
      } catch (const Error& error) {
        return std::strstr(error.what(), ": ");
      }
    };
    EXPECT_EQ(reason(bytes), reason(path));
    return reason(path);
  }

  static void seal(std::vector<uint8_t>& bytes) {
    PackageHeader header;
    std::memcpy(&header, bytes.data(), sizeof(header));
    header.hash = hash(Bytes(bytes).first(sizeof(header) + header.index_bytes).subspan(kHashedFrom));
    std::memcpy(bytes.data(), &header, sizeof(header));
  }

  const Path path = testing::TempDir() + formatted("hexane-{}.hxn", getpid());
  PackageWriter writer;
};

TEST_F(PackageTest, StoresEqualBlobsOnceAndOnPages) {
  EXPECT_EQ(writer.add_blob({4, 5}), 1);
  EXPECT_EQ(writer.add_blob({1, 2, 3}), 0);
  writer.files().write(path);
  const Package package(path);
  ASSERT_EQ(package.index().blobs.size(), 2);
  EXPECT_EQ(as_text(package.read_blob(1)), "\4\5");
  EXPECT_EQ(package.index().blobs[1]->offset % 4096, 0);
  EXPECT_THROW(package.read_blob(2), Error);
}

TEST_F(PackageTest, OpensFromTheWritersPiecesWithItsCompanions) {
  writer.add_blob({4, 5});
  const uint64_t companion = writer.add_companion({7, 8});
  const std::vector<uint8_t> whole = written();
  const Package package(writer.files());
  EXPECT_EQ(package.read_whole(), whole);
  EXPECT_EQ(as_text(package.read_companion(companion)), "\7\10");
  EXPECT_THROW(Package(Bytes(whole)).read_companion(companion), Error);
  std::filesystem::remove_all(companion_folder(path));
}

TEST_F(PackageTest, GivesItsOldBytesOrAnErrorOnceTheFileChanges) {
  const std::vector<uint8_t> original = written();
  ASSERT_EQ(refusal(original), "");
  const Package package(path);
  EXPECT_EQ(package.read_whole(), original);

  std::fstream(path, std::ios::binary | std::ios::in | std::ios::out).seekp(-1, std::ios::end).put('x');
  EXPECT_THROW(package.read_blob(1), Error);
  EXPECT_THROW(package.read_whole(), Error);
  std::ofstream file(path, std::ios::binary);
  EXPECT_THROW(package.read_blob(0), Error);
  file << as_text(original) << std::flush;

  writer.add_blob({6});
  writer.files().write(path);
  EXPECT_EQ(package.read_whole(), original);
}

TEST_F(PackageTest, RefusesAFlipInAnyByteAndEveryTruncation) {
  std::vector<uint8_t> bytes = written();
  ASSERT_EQ(refusal(bytes), "");
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] ^= 1 << i % 8;
    ASSERT_NE(refusal(bytes), "") << "flip at " << i;
    bytes[i] ^= 1 << i % 8;
    ASSERT_NE(refusal(Bytes(bytes).first(i)), "") << "cut at " << i;
  }
}

TEST_F(PackageTest, AsksForAnUpgradeOnANewerFormat) {
  std::vector<uint8_t> bytes = written();
  ++bytes[offsetof(PackageHeader, format_version)];
  seal(bytes);
  EXPECT_NE(refusal(bytes).find("upgrade Hexane"), std::string::npos);
}

TEST_F(PackageTest, RefusesAFormatFromBeforeTheFirstRelease) {
  std::vector<uint8_t> bytes = written();
  bytes[offsetof(PackageHeader, format_version)] = 1;
  seal(bytes);
  EXPECT_NE(refusal(bytes).find("format 1, from before"), std::string::npos);
}

// A checksum stops accidents only. The sanitizers watch what the reader does with a false index.
TEST_F(PackageTest, ChecksAnIndexThatHasTheRightChecksum) {
  const std::vector<uint8_t> original = written();
  PackageHeader header;
  std::memcpy(&header, original.data(), sizeof(header));
  size_t refused = 0;
  for (size_t i = 0; i < header.index_bytes; ++i) {
    std::vector<uint8_t> bytes = original;
    bytes[sizeof(header) + i] ^= 0x80;
    seal(bytes);
    refused += !refusal(bytes).empty();
  }
  EXPECT_GT(refused, header.index_bytes / 3);

  writer.index().targets[0]->plans[0]->partitions[0]->outputs = {1};
  EXPECT_NE(refusal(written()).find("a value is missing"), std::string::npos);
}

// An offset that is four too large takes a list's first number for its length.
TEST_F(PackageTest, RefusesEachListOfWideNumbersIfItIsMisaligned) {
  index::MethodT& method = *writer.index().methods[0];
  index::PartitionT& partition = *writer.index().targets[0]->plans[0]->partitions[0];
  append(method.inputs).shape = append(method.outputs).shape = {1, 1};
  partition.values[0]->shape = append(append(partition.nodes).attributes).values = {1, 1};
  partition.program.Set(index::QnnProgramT());
  index::QnnStepT& step = *(partition.program.AsQnnProgram()->step = std::make_unique<index::QnnStepT>());
  step.shard_hashes = {1, 1};
  step.head = std::make_unique<index::QnnProgramT>();

  const std::vector<uint8_t> original = written();
  size_t refused = 0;
  for (size_t at = sizeof(PackageHeader); at < 4096; at += 4) {
    std::vector<uint8_t> bytes = original;
    flatbuffers::WriteScalar(&bytes[at], flatbuffers::ReadScalar<uint32_t>(&bytes[at]) + 4);
    seal(bytes);
    refused += refusal(bytes).find("misaligned") != std::string::npos;
  }
  EXPECT_EQ(refused, 5);
}

}  // namespace
}  // namespace hexane
