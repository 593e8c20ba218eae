#include "runtime/soc/soc.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "runtime/base/error.h"
#include "runtime/base/library.h"

namespace hexane {
namespace {

constexpr std::string_view kBuiltInSocs =
#include "runtime/soc/socs.toml.inc"
    ;
constexpr std::string_view kBuiltInSpeeds =
#include "runtime/soc/speeds.toml.inc"
    ;

std::string key(std::string_view name) {
  std::string result = lowercase(name);
  std::erase_if(result, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  return result;
}

std::vector<std::string> spellings(const Soc& soc) {
  std::vector<std::string> names = soc.aliases;
  names.insert(names.begin(), soc.name);
  if (!soc.marketing_name.empty()) {
    names.push_back(soc.marketing_name);
    names.push_back(soc.marketing_name.substr(soc.marketing_name.find(' ') + 1));  // without the brand
  }
  return names;
}

// The Damerau-Levenshtein distance: insertions, deletions, substitutions and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

std::string suggestion(const std::vector<Soc>& rows, const std::string& wanted) {
  constexpr size_t kMaxLength = 64;
  constexpr size_t kMaxSuggestions = 4;
  for (size_t distance = 1; distance <= 2; ++distance) {
    std::vector<std::string> close;
    for (const Soc& soc : rows) {
      const std::vector<std::string> names = spellings(soc);
      const auto name = std::ranges::find_if(names, [&](const std::string& candidate) {
        return edit_distance(key(candidate), wanted.substr(0, kMaxLength)) <= distance;
      });
      if (name == names.end() || close.size() == kMaxSuggestions) continue;
      close.push_back(*name == soc.name ? *name : formatted("{} ({})", *name, soc.name));
    }
    if (!close.empty()) return formatted("did you mean {}? ", join(close, " or "));
  }
  return "";
}

}  // namespace

int Soc::required_arch() const {
  if (!arch) {
    fail(Code::kUsage, "the Hexagon architecture of {} is not known; give it in the chip's row, such as arch = 73",
         name);
  }
  return *arch;
}

int Soc::required_soc_model() const {
  if (!soc_model) {
    fail(Code::kUsage,
         "the QNN model number of {} is not known; give it as soc_model in the chip's row, or use the hvx engine",
         name);
  }
  return *soc_model;
}

SocTable::SocTable(const Path& user_file) {
  merge_soc_file(kBuiltInSocs, rows_);
  merge_soc_file(kBuiltInSpeeds, rows_);
  const Path path = user_file.empty() ? path_of(environment("HEXANE_SOC_FILE").value_or("")) : user_file;
  if (path.empty()) return;
  const MappedFile file(path);
  within(text_of(path), [&] { merge_soc_file(file.text(), rows_); });
}

// A row's own name beats another's alias, and a user's rows, which come last, beat the built-in ones.
const Soc& SocTable::find(std::string_view name) const {
  const std::string wanted = key(name);
  for (const Soc& soc : rows_) {
    if (key(soc.name) == wanted) return soc;
  }
  for (const Soc& soc : rows_ | std::views::reverse) {
    if (std::ranges::count(spellings(soc), wanted, key) > 0) return soc;
  }
  fail(Code::kUsage, "unknown SoC '{}'; {}`hexane socs` lists the known ones, and {} adds more", name,
       suggestion(rows_, wanted), option_text("soc_file"));
}

const Soc* SocTable::find_by_soc_id(int soc_id) const {
  for (const Soc& soc : rows_ | std::views::reverse) {
    if (std::ranges::count(soc.soc_ids, soc_id) > 0) return &soc;
  }
  return nullptr;
}

}  // namespace hexane
