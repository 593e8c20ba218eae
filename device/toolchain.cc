#include "device/toolchain.h"

#include "device/payload.h"
#include "runtime/base/process.h"
#include "runtime/engines/qnn/qairt.h"

namespace hexane::device {

Findings check_toolchain() {
  Findings findings;
  const auto check = [&](const std::function<std::string()>& describe) {
    attempt(findings, [&] { findings.push_back({Finding::Severity::kOk, describe()}); }, Finding::Severity::kWarning);
  };
  check([] {
    ort::version();
    return "ONNX Runtime loads";
  });
  check([] { return formatted("QAIRT {} loads", qnn::qairt_version()); });
  for (const std::vector<std::string>& command : {std::vector<std::string>{"adb", "--version"}, {"ssh", "-V"}}) {
    check([&] {
      const Process::Ending ending = Process(command).finish();
      const std::string said = ending.output + ending.errors;
      return said.substr(0, said.find_first_of(",\r\n"));
    });
  }
  for (const char* platform : {"android-arm64", "linux-arm64", "windows-arm64"})
    check(
        [&] { return formatted("the build for {} has {}", platform, plural(runtime_files(platform).size(), "file")); });
  return findings;
}

}  // namespace hexane::device
