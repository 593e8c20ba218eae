// Text files, as people and Windows save them.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// UTF-8 text, without a byte order mark, and with line ends of any kind as line feeds.
std::string read_text(const Path& path);

// Of UTF-8 text, without their ends and the blanks around them.
std::vector<std::string> read_lines(const Path& path);

// A line for each class. Empty lines are passed over.
std::vector<std::string> read_labels(const Path& path);

// Text from a file, short and plain enough for a message.
std::string printable(std::string_view text);

}  // namespace hexane
