#pragma once

#include "device/checks.h"

namespace hexane::device {

// What the log of any QNN or FastRPC program shows: its causes in order, and then the symptoms that follow from many.
Findings explain_log(std::string_view log);

}  // namespace hexane::device
