// What `doctor` checks on the machine that has the NPU, or that emulates one.
#pragma once

#include <functional>

#include "runtime/base/error.h"
#include "runtime/session/device.h"

namespace hexane::device {

struct Finding {
  enum class Severity : uint32_t { kOk, kWarning, kError };
  Severity severity;
  std::string cause;
  std::string remedy = {};
  Code code = Code::kFailed;  // of an error
};
using Findings = std::vector<Finding>;

const char* name_of(Finding::Severity severity);

// Two lines, if it has a remedy.
std::string to_text(const Finding& finding);

// The exit code that they call for.
std::optional<Code> outcome_of(const Findings& findings);

// Adds what `check` finds, or else its error, whose message has the remedy after a semicolon.
bool attempt(Findings& findings, const std::function<void()>& check,
             Finding::Severity on_failure = Finding::Severity::kError);

// This machine's driver, its permissions and the DSP's path.
Findings check_driver();

// The chip, the skel with all its kernels, and the package if one is named.
Findings check_device(const Device& device, const Path& package);

// Both, as far as they apply to the device that the options choose on this machine.
Findings examine_here(const Path& package, const DeviceOptions& options);

}  // namespace hexane::device
