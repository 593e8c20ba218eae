#pragma once

#include "dsp/abi/os.h"
#include "dsp/skel/debug.h"

namespace hexane::skel {

// A vote for the turbo clock. A refusal is ignored: some systems refuse every vote, and the program still runs.
class PowerVote {
 public:
  void cast() {
    if (cast_) return;
    cast_ = true;
    os::PowerRequest request{
        .sets_latency = 1, .wake_latency_us = 100, .sets_corners = 1, .target_corner = os::PowerRequest::kTurboCorner};
    debug("hexane: the power vote returned %d", HAP_power_set(this, &request));
  }

  void withdraw() {
    if (!cast_) return;
    cast_ = false;
    os::PowerRequest request{.scale_dynamically = 1, .sets_latency = 1, .wake_latency_us = 65535, .sets_corners = 1};
    HAP_power_set(this, &request);
  }

 private:
  bool cast_ = false;
};

}  // namespace hexane::skel
