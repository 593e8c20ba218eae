#include "runtime/engines/qnn/profile.h"

#include <charconv>

#include "runtime/base/text.h"

namespace hexane::qnn {
namespace {

constexpr std::string_view kTag = "hexane";

std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::string_view take(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

}  // namespace

std::string node_tag(size_t position) { return formatted("{}{}_", kTag, position); }

std::optional<size_t> tagged_node(std::string_view name) {
  return name.starts_with(kTag) ? leading_number(name.substr(kTag.size())) : std::nullopt;
}

std::optional<uint64_t> read_profile(std::string_view csv, std::span<Profile::Entry> entries) {
  enum Column { kKind = 1, kCount = 2, kUnit = 3, kName = 6, kColumns };
  std::optional<uint64_t> total;
  while (!csv.empty()) {
    std::string_view line = take(csv, '\n');
    std::string_view row[kColumns];
    for (std::string_view& cell : row) cell = take(line, ',');
    if (row[kUnit] != "CYCLES") continue;
    const uint64_t cycles = leading_number(row[kCount]).value_or(0);
    if (row[kName].starts_with("Accelerator (execute)")) Profile::add(total, cycles);
    const std::optional<size_t> node = tagged_node(row[kName]);
    if (row[kKind] == "NODE" && node && *node < entries.size()) Profile::add(entries[*node].cycles, cycles);
  }
  return total;
}

}  // namespace hexane::qnn
