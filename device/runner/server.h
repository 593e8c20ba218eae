#pragma once

namespace hexane::device {

// Answers the requests of device/protocol.h on stdin and stdout, until stdin ends.
void serve();

}  // namespace hexane::device
