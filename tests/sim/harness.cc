#include "tests/sim/harness.h"

#include <unistd.h>

#include <fstream>
#include <sstream>

namespace hexane::probe {
namespace {

namespace fs = std::filesystem;

ptrdiff_t count_open_files() { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); }

void set_variable(const char* name, const char* value) { value == nullptr ? unsetenv(name) : setenv(name, value, 1); }

}  // namespace

int request_unsigned(bool enable) {
  fastrpc::UnsignedModules request{fastrpc::kComputeDomain, enable};
  return remote_session_control(fastrpc::UnsignedModules::kRequest, &request, sizeof request);
}

std::string uri_of(const std::string& skel) { return "file:///" + skel + "?entry&_modver=1.0&_dom=cdsp"; }

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  for (const fs::directory_entry& process : fs::directory_iterator("/proc")) {
    const std::string name = process.path().filename();
    std::string line;
    if (std::isdigit(name[0]) == 0 || !std::getline(std::ifstream(process.path() / "stat"), line)) continue;
    char state = 0;
    pid_t its_parent = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> its_parent;
    if (its_parent == parent) children.push_back(std::stoi(name));
  }
  return children;
}

Variable::Variable(const char* name, const char* value) : name_(name) {
  if (const char* previous = std::getenv(name)) previous_ = previous;
  set_variable(name, value);
}

Variable::~Variable() { set_variable(name_, previous_ ? previous_->c_str() : nullptr); }

Skel::Skel(const std::string& name) : open_error(remote_handle64_open(uri_of(name).c_str(), &handle)) {}

Skel::~Skel() {
  if (open_error != 0) return;
  EXPECT_EQ(remote_handle64_close(handle), 0) << last_error();
}

int Skel::try_call(Method method, const std::vector<uint64_t>& words, Bytes in, Bytes out) {
  Request request{method, {}};
  std::ranges::copy(words, request.words);
  fastrpc::Argument arguments[] = {{.buffer = {&request, sizeof request}},
                                   {.buffer = {in.data(), in.size()}},
                                   {.buffer = {&response_, sizeof response_}},
                                   {.buffer = {out.data(), out.size()}}};
  return remote_handle64_invoke(handle, fastrpc::Scalars{.method = kRpcMethod, .inputs = 2, .outputs = 2}.word(),
                                arguments);
}

uint64_t Skel::call(Method method, const std::vector<uint64_t>& words, Bytes in, Bytes out) {
  EXPECT_EQ(try_call(method, words, in, out), 0) << last_error();
  return result(0);
}

SimulatorTest::SimulatorTest()
    : folder_(fs::path(testing::TempDir()) / ("hexane-sim-test-" + std::to_string(getpid()))),
      search_path_("DSP_LIBRARY_PATH", (folder_.string() + ";" SKEL_FOLDER).c_str()),
      open_files_(count_open_files()) {
  hexane_sim_set_chip(&kChip);
  EXPECT_EQ(request_unsigned(true), 0);
}

SimulatorTest::~SimulatorTest() {
  fs::remove_all(folder_);
  EXPECT_THAT(children_of(getpid()), testing::IsEmpty());
  EXPECT_EQ(count_open_files(), open_files_);
}

fs::path SimulatorTest::write_file(const std::string& name, const std::string& contents) {
  fs::create_directories(folder_);
  std::ofstream(folder_ / name, std::ios::binary) << contents;
  return folder_ / name;
}

}  // namespace hexane::probe
