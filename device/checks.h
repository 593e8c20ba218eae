// What `doctor` checks on the machine that has the NPU, or that emulates one.
#pragma once

#include "device/findings.h"
#include "runtime/session/device.h"

namespace hexane::device {

// This machine's driver, its permissions and the DSP's path.
Findings check_driver();

// The chip, the skel with all its kernels, and the package if one is named.
Findings check_device(const Device& device, const Path& package);

// Both, as far as they apply to the device that the options choose on this machine.
Findings examine_here(const Path& package, const DeviceOptions& options);

}  // namespace hexane::device
