#include <cstring>
#include <fstream>
#include <sstream>

#include "tests/sim/harness.h"

namespace hexane::probe {
namespace {

using Loading = SimulatorTest;

constexpr int kUnloadable = fastrpc::on_dsp(fastrpc::kUnableToLoad);

void expect_refusal(const std::string& skel, const std::string& reason) {
  EXPECT_EQ(Skel(skel).open_error, kUnloadable) << skel;
  EXPECT_THAT(last_error(), HasSubstr(reason));
}

std::string contents_of(const std::string& skel) {
  std::ostringstream contents;
  contents << std::ifstream(SKEL_FOLDER "/" + skel, std::ios::binary).rdbuf();
  return contents.str();
}

uint32_t capability(fastrpc::Capability::Attribute attribute) {
  fastrpc::Capability query{fastrpc::kComputeDomain, attribute, 0};
  return remote_handle_control(fastrpc::Capability::kRequest, &query, sizeof query) == 0 ? query.value : 0;
}

TEST_F(Loading, RefusesWhatADeviceWould) {
  expect_refusal("three_segments.so", "exactly two LOAD segments");
  expect_refusal("unaligned_segments.so", "4 KiB page");
  expect_refusal("gnu_hash.so", "--hash-style=sysv");
  expect_refusal("absolute_relocation.so", "relocation of type 6");
  expect_refusal("tls.so", "thread-local");
  expect_refusal("ctors.so", "static constructors");
  expect_refusal("init_array.so", "static constructors");
  expect_refusal("init.so", "static constructors");
  expect_refusal("malloc.so", "imports malloc");
}

TEST_F(Loading, AMissingWeakImportIsNull) { EXPECT_EQ(Skel("weak_import.so").open_error, 0); }

TEST_F(Loading, LenientModeAdmitsAnInitialiser) {
  const Variable lenient("HEXANE_SIM_LENIENT", "1");
  EXPECT_EQ(Skel("init.so").open_error, 0);
}

TEST_F(Loading, ASkelMayBeOlderThanTheChipButNotNewer) {
  expect_refusal("tiny_v81.so", "built for v81, and the chip is v68");
  const sim::Chip newer{81, 8 << 20, 8};
  hexane_sim_set_chip(&newer);
  EXPECT_EQ(Skel("tiny_v81.so").open_error, 0);
  EXPECT_EQ(Skel("tiny.so").open_error, 0);
}

TEST_F(Loading, NeedsTheUnsignedRequestFirst) {
  {
    const Skel skel;
    EXPECT_EQ(request_unsigned(true), 0);
    EXPECT_EQ(request_unsigned(false), fastrpc::kAlreadyLoaded);
  }
  ASSERT_EQ(request_unsigned(false), 0);
  expect_refusal("tiny.so", "unsigned process");
}

TEST_F(Loading, SearchesTheOlderVariableOnlyIfTheNewerIsUnset) {
  const Variable older("ADSP_LIBRARY_PATH", ";/nowhere;" SKEL_FOLDER);
  {
    const Variable colons("DSP_LIBRARY_PATH", "/nowhere:" SKEL_FOLDER);
    expect_refusal("tiny.so", "tiny.so is not on DSP_LIBRARY_PATH");
  }
  const Variable unset("DSP_LIBRARY_PATH", nullptr);
  EXPECT_EQ(Skel("tiny.so").open_error, 0);
}

TEST_F(Loading, RefusesABadUri) {
  fastrpc::Handle handle = 0;
  for (const char* uri :
       {"", "tiny.so", "file:///tiny.so", "file:///tiny.so?&_dom=cdsp", "file:///tiny.so?entry&_dom=adsp"}) {
    EXPECT_EQ(remote_handle64_open(uri, &handle), fastrpc::kBadParameter) << uri;
  }
  EXPECT_EQ(remote_handle64_open(nullptr, &handle), fastrpc::kBadParameter);
  EXPECT_EQ(remote_handle64_open("file:///tiny.so?other&_dom=cdsp", &handle), kUnloadable);
  EXPECT_THAT(last_error(), HasSubstr("no function named other"));
}

TEST_F(Loading, RefusesATruncatedFile) {
  const std::string whole = contents_of("probe.so");
  for (size_t missing = 1; missing <= whole.size(); missing += 97) {
    write_file("cut.so", whole.substr(0, whole.size() - missing));
    expect_refusal("cut.so", "cannot load cut.so");
  }
  write_file("cut.so", "");
  expect_refusal("cut.so", "not an ELF file");
}

TEST_F(Loading, SurvivesAnyCorruptWordInTheTables) {
  const Skel keeps_qemu_running("tiny.so");
  const std::string whole = contents_of("weak_import.so");
  fastrpc::Handle handle = 0;
  for (size_t offset = 0; offset + 4 <= whole.size(); offset += 4) {
    if (whole.compare(offset, 4, std::string(4, 0)) == 0) continue;
    for (const uint32_t word : {0U, 0x7ffffff0U, 0xffffffffU}) {
      std::string corrupt = whole;
      std::memcpy(&corrupt[offset], &word, sizeof word);
      write_file("corrupt.so", corrupt);
      // An entry that does not exist stops the open after loading, before any corrupt code can run.
      ASSERT_EQ(remote_handle64_open("file:///corrupt.so?other&_dom=cdsp", &handle), kUnloadable)
          << offset << ": " << last_error();
    }
  }
}

TEST_F(Loading, CapabilitiesDescribeTheChip) {
  const sim::Chip chip{73, 4 << 20, 6};
  hexane_sim_set_chip(&chip);
  EXPECT_EQ(capability(fastrpc::Capability::kArchitecture) & 0xff, 0x73);
  EXPECT_EQ(capability(fastrpc::Capability::kHvxContexts), 6);
  EXPECT_EQ(capability(fastrpc::Capability::kVtcmPageBytes) * capability(fastrpc::Capability::kVtcmPages), 4 << 20);
}

// A new process, in which hexane_sim_set_chip has never been called.
TEST(LoadingDeathTest, TheEnvironmentChoosesTheChipOtherwise) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto describe_chips = [] {
    const auto describe = [] {
      std::fprintf(stderr, "[%x %u %u]", capability(fastrpc::Capability::kArchitecture) & 0xff,
                   capability(fastrpc::Capability::kVtcmPageBytes) >> 20,
                   capability(fastrpc::Capability::kHvxContexts));
    };
    describe();
    setenv("HEXANE_SIM_ARCH", "79", 1);
    setenv("HEXANE_SIM_VTCM_MB", "2", 1);
    setenv("HEXANE_SIM_HVX_CONTEXTS", "6", 1);
    describe();
    setenv("HEXANE_SIM_ARCH", "v79", 1);
    capability(fastrpc::Capability::kArchitecture);
    std::fputs(hexane_sim_last_error(), stderr);
    std::_Exit(0);
  };
  EXPECT_EXIT(describe_chips(), testing::ExitedWithCode(0), HasSubstr("[68 8 4][79 2 6]HEXANE_SIM_ARCH is \"v79\""));
}

}  // namespace
}  // namespace hexane::probe
