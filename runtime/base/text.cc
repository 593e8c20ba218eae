#define FMT_HEADER_ONLY
#include "runtime/base/text.h"

#include <algorithm>
#include <cctype>

namespace hexane {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::tolower(c); });
  return result;
}

std::string format_bytes(uint64_t bytes) {
  constexpr double kKilobyte = 1024;
  if (bytes < kKilobyte) return formatted("{} B", bytes);
  if (bytes < kKilobyte * kKilobyte) return formatted("{:.1f} KB", bytes / kKilobyte);
  return formatted("{:.1f} MB", bytes / kKilobyte / kKilobyte);
}

}  // namespace hexane
