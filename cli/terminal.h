// Results go to stdout; progress and messages go to stderr.
#pragma once

#include <string>
#include <vector>

#include "app/report.h"
#include "runtime/session/session.h"

namespace hexane::cli {

// Keeps stdout for results alone. Qualcomm's libraries print there, which would spoil JSON.
void claim_stdout();

// Each writes one line. Control characters are replaced, since names from models and files may hold them.
void print_line(std::string_view line);
void print_message(std::string_view message);
// Text that has lines of its own, such as what a language model writes.
void print_text(std::string text);
void print_json(const Json& json);

template <typename... Arguments>
void print(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  print_line(formatted(pattern, std::forward<Arguments>(arguments)...));
}

// `alignment` has a '<' or '>' for each column.
void print_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

// Draws a progress bar if stderr is a terminal.
void show_progress(std::string_view activity, size_t done, size_t total);

// Says where a method ran, and how much of it on the NPU.
void report_placement(const Session& session, size_t method);

}  // namespace hexane::cli
