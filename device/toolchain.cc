#include "device/toolchain.h"

#include "device/engines/registry.h"
#include "device/payload.h"
#include "runtime/base/process.h"
#include "runtime/ort/session.h"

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
  for (const EngineSupport* support : engine_supports()) {
    if (support->describe_toolchain != nullptr) check(support->describe_toolchain);
  }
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
