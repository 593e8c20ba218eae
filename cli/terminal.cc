#include "cli/terminal.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "runtime/base/error.h"

namespace hexane::cli {
namespace {

bool bar_is_showing = false;
std::FILE* results = stdout;

void write(std::FILE* stream, const std::string& text) {
  if (std::exchange(bar_is_showing, false)) std::fputs("\r\x1b[K", stderr);
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

void write_result(const std::string& text) {
  write(results, text);
  if (std::ferror(results) != 0) fail("cannot write the result to stdout");
}

}  // namespace

void claim_stdout() {
  std::FILE* copy = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
  if (copy != nullptr && std::freopen("/dev/null", "w", stdout) != nullptr) results = copy;
}

void print_line(std::string_view line) { write_result(one_line(line) + '\n'); }
void print_message(std::string_view message) { write(stderr, one_line(message) + '\n'); }

void print_text(std::string text) {
  std::erase(text, '\r');
  write_result(replace_controls(text, '?', "\n\t"));
}

void print_json(const Json& json) {
  print_text(json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n');
}

void print_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += alignment[column] == '>' ? formatted("{:>{}}  ", row[column], widths[column])
                                       : formatted("{:<{}}  ", row[column], widths[column]);
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void show_progress(std::string_view activity, size_t done, size_t total) {
  constexpr size_t kWidth = 30;
  if (isatty(STDERR_FILENO) == 0 || total < 2) return;
  const std::string bar =
      formatted("{} [{:<{}}] {}/{}", one_line(activity), std::string(done * kWidth / total, '#'), kWidth, done, total);
  bar_is_showing = done < total;
  std::fprintf(stderr, "\r\x1b[K%s", bar_is_showing ? bar.c_str() : "");
}

void report_placement(const Session& session, size_t method) { print_message(placement_of(session, method)); }

}  // namespace hexane::cli
