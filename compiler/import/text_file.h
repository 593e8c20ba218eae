// Text files, as people and Windows save them.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// UTF-8 text, without a byte order mark, and with line ends of any kind as line feeds.
std::string read_text(const Path& path);

// The text without its leading and trailing spaces and tabs.
std::string without_blanks(std::string_view text);

// The text's lines, each without its line feed and the blanks around it.
std::vector<std::string> lines_of(std::string_view text);

// Text from a file, short and plain enough for a message.
std::string printable(std::string_view text);

}  // namespace hexane
