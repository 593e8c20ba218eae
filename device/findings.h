// What `doctor` reports, and the checks that its parts share.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/file.h"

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

// The finding's cause, and its remedy on a second line if it has one.
std::string to_text(const Finding& finding);

// The exit code for these findings. None if there is no error among them.
std::optional<Code> outcome_of(const Findings& findings);

// Adds what `check` finds, or else its error, whose message has the remedy after a semicolon.
bool attempt(Findings& findings, const std::function<void()>& check,
             Finding::Severity on_failure = Finding::Severity::kError);

// The folders where the DSP's driver looks for skels.
std::vector<Path> dsp_path();

// Warns of any other copy of the skel there that differs from it.
void check_copies(const Path& skel, Findings& findings);

}  // namespace hexane::device
