#include "compiler/import/hf/downloader.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// Searches the PATH, but not its empty or relative parts, which stand for the working folder.
std::optional<Path> find_program(const char* name) {
  std::istringstream folders(environment("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    Path program = Path(folder) / name;
    if (program.is_absolute() && access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

// The Pythons that may have huggingface_hub. A virtual environment's is a link, which must not be followed out of it.
std::vector<Path> find_pythons() {
  if (const auto chosen = environment("HEXANE_PYTHON")) {
    if (access(chosen->c_str(), X_OK) != 0)
      fail(Code::kUsage, "HEXANE_PYTHON is '{}'; it must be the path of a Python that has huggingface_hub", *chosen);
    return {*chosen};
  }
  std::vector<Path> pythons;
  std::error_code absent;
  if (const auto link = find_installed("venv-python")) pythons.push_back(std::filesystem::read_symlink(*link, absent));
  // pipx keeps huggingface_hub in an environment of its own, and puts only a link to its command on the PATH.
  if (const auto hf = find_program("hf")) pythons.push_back(std::filesystem::canonical(*hf).parent_path() / "python3");
  if (const auto python = find_program("python3")) pythons.push_back(*python);
  std::erase_if(pythons, [](const Path& python) { return access(python.c_str(), X_OK) != 0; });
  return pythons;
}

// None once the child has gone. Lines that are not download.py's are passed over.
std::optional<nlohmann::json> next_message(const Process& child) {
  while (const std::optional<std::string> line = child.read_line()) {
    if (nlohmann::json message = nlohmann::json::parse(*line, nullptr, false); message.is_object()) return message;
  }
  return std::nullopt;
}

// A traceback ends with its cause.
std::string last_words(Process& child) {
  std::string errors = child.finish().errors;
  errors.erase(errors.find_last_not_of('\n') + 1);
  return errors.empty() ? "it ended without a word" : errors.substr(errors.rfind('\n') + 1);
}

[[noreturn]] void fail_to_download(const std::string& file, int status, const std::string& reason) {
  // The hub does not tell strangers whether a private model exists.
  if (status == 401 || status == 404) {
    fail(
        "there is no such path, and the hub answers {}; check the name, and for a private or gated model run `hf auth "
        "login` or set HF_TOKEN",
        status);
  }
  if (status == 403) fail("the hub refuses {} (403); accept the model's terms there, and run `hf auth login`", file);
  if (status != 0) fail("the hub answers {} for {}; try again later", status, file);
  fail("cannot download {}: {}; check the network, HF_ENDPOINT and HF_HOME, or give the model's folder", file, reason);
}

}  // namespace

Downloader::Downloader(std::string repository, Progress progress)
    : repository_(std::move(repository)), progress_(std::move(progress)) {
  const std::optional<Path> script = find_installed("download.py");
  if (!script) fail("download.py is not installed; install Hexane again, or set HEXANE_LIBRARY_DIR");
  std::vector<std::string> refusals;
  for (const Path& python : find_pythons()) {
    child_ = std::make_unique<Process>(std::vector<std::string>{python, "-E", *script});
    if (next_message(*child_)) return;
    refusals.push_back(formatted("{}: {}", python.string(), last_words(*child_)));
  }
  fail(
      "a download takes huggingface_hub ({}); run `pip install huggingface_hub` or `pipx install huggingface_hub`, or "
      "set HEXANE_PYTHON to a Python that has it",
      refusals.empty() ? "there is no python3 on the PATH" : join(refusals, "; "));
}

std::optional<Path> Downloader::download(const std::string& revision, const std::string& file, bool is_patient) const {
  const nlohmann::json request{
      {"repository", repository_}, {"revision", revision}, {"file", file}, {"is_patient", is_patient}};
  child_->write(bytes_of(request.dump() + "\n"));
  int64_t shown = 0;  // Xet counts twice over: what has arrived, and what is written
  while (const std::optional<nlohmann::json> message = next_message(*child_)) {
    if (message->contains("error")) fail_to_download(file, message->at("status"), message->at("error"));
    if (message->contains("path")) {
      const nlohmann::json& path = message->at("path");
      return path.is_null() ? std::nullopt : std::optional<Path>(path.get<std::string>());
    }
    if (message->contains("note")) log::note("huggingface_hub: {}", message->at("note").get<std::string>());
    const int64_t total = message->value("total", int64_t{0}) >> 20;
    const int64_t done = std::min(message->value("done", int64_t{0}) >> 20, total);
    if (progress_ && done > shown) progress_(formatted("downloading {} (MB)", file), shown = done, total);
  }
  fail("huggingface_hub stopped while it downloaded {}: {}", file, last_words(*child_));
}

}  // namespace hexane
