// Reads SoCs from TOML: the built-in table, and the files of --soc-file.
#include <algorithm>
#include <map>
#include <set>

#include "runtime/base/error.h"
#include "runtime/soc/soc.h"
#include "runtime/soc/toml.h"

namespace hexane {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;

[[noreturn]] void reject(const toml::node& node, std::string_view problem) {
  fail("line {}: {}", node.source().begin.line, problem);
}

std::string text(const toml::node& node) {
  if (!node.is_string() || node.ref<std::string>().empty()) reject(node, "expected a name in quotes");
  return node.ref<std::string>();
}

int number(const toml::node& node, int low, int high) {
  std::optional<int64_t> value = node.is_number() ? node.value<int64_t>() : std::nullopt;
  if (const auto quoted = node.value<std::string_view>()) {
    // People write an architecture as "v68".
    value = whole_number<int64_t>(quoted->substr(lowercase(*quoted).starts_with('v')));
  }
  if (!value || *value < low || *value > high)
    reject(node, formatted("expected a whole number from {} to {}", low, high));
  return static_cast<int>(*value);
}

int identifier(const toml::node& node) { return number(node, 0, 1'000'000); }

bool truth(const toml::node& node) {
  if (!node.is_boolean()) reject(node, "expected true or false");
  return node.ref<bool>();
}

// A lone value counts as a list of one.
template <typename T>
std::vector<T> list(const toml::node& node, T (*read)(const toml::node&)) {
  return node.is_array() ? map_to_vector(*node.as_array(), read) : std::vector{read(node)};
}

double amount(const toml::node& node, const SpeedKey& key) {
  if (key.is_whole) return number(node, static_cast<int>(key.low), static_cast<int>(key.high));
  const double value = node.is_number() ? node.value_or(0.0) : 0;
  if (value >= key.low && value <= key.high) return value;
  reject(node, formatted("expected a number from {} to {}", key.low, key.high));
}

// A number, which counts as assumed, or a number with its source.
Speed::Figure figure(const toml::node& node, const SpeedKey& key) {
  const toml::table* table = node.as_table();
  if (table == nullptr) return {amount(node, key)};
  if (table->size() != 2 || !table->contains("value") || !table->contains("source"))
    reject(node, R"(expected a number, or { value = NUMBER, source = "TEXT" })");
  return {amount(*table->get("value"), key), text(*table->get("source"))};
}

void set(Soc& soc, const std::string& key, const toml::node& value) {
  const auto* const speed_key = std::ranges::find(kSpeedKeys, key, &SpeedKey::name);
  if (speed_key != std::end(kSpeedKeys)) {
    soc.given_speed.*speed_key->figure = figure(value, *speed_key);
  } else if (key == "aliases") {
    soc.aliases = list(value, text);
  } else if (key == "marketing_name") {
    soc.marketing_name = text(value);
  } else if (key == "arch") {
    soc.arch = number(value, 60, 99);
  } else if (key == "vtcm_mb") {
    soc.known_vtcm_mb = number(value, 1, 256);
  } else if (key == "fp16") {
    soc.fp16 = truth(value);
  } else if (key == "soc_model") {
    soc.soc_model = identifier(value);
  } else if (key == "soc_ids") {
    soc.soc_ids = list(value, identifier);
  } else if (key != "name") {
    reject(value, "no such key; a row has name, aliases, marketing_name, arch, vtcm_mb, fp16, soc_model, soc_ids, " +
                      join(kSpeedKeys, ", ", &SpeedKey::name));
  }
}

const toml::table* row(const toml::node& node) {
  if (!node.is_table()) reject(node, "expected a row that starts with the line [[soc]]");
  return node.as_table();
}

void merge_row(const toml::table& table, std::vector<Soc>& rows, std::set<std::string>& seen) {
  std::map<std::string, const toml::node*> fields;
  for (const auto& [key, value] : table) {
    if (!fields.emplace(lowercase(key.str()), &value).second)
      reject(value, formatted("'{}' is given twice", key.str()));
  }
  if (!fields.contains("name")) reject(table, "this row has no name");
  const std::string name = text(*fields["name"]);
  if (!seen.insert(lowercase(name)).second) reject(table, formatted("{} has two rows; keep one", name));

  const auto existing = std::ranges::find(rows, lowercase(name), [](const Soc& soc) { return lowercase(soc.name); });
  Soc& soc = existing != rows.end() ? *existing : rows.emplace_back(Soc{name});
  for (const auto& field : fields) {
    within(formatted("'{}' of {}", field.first, name), [&] { set(soc, field.first, *field.second); });
  }
}

}  // namespace

void merge_soc_file(std::string_view text, std::vector<Soc>& rows) {
  if (text.size() > kMaxFileBytes) fail("an SoC file is limited to {}", format_bytes(kMaxFileBytes));
  toml::table file;
  try {
    file = toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail("line {}: not TOML in UTF-8: {}", error.source().begin.line, error.description());
  }
  std::set<std::string> seen;
  for (const auto& [key, value] : file) {
    if (lowercase(key.str()) != "soc") {
      reject(value, formatted("'{}' is outside any row; start each row with the line [[soc]]", key.str()));
    }
    for (const toml::table* table : list(value, row)) merge_row(*table, rows, seen);
  }
}

}  // namespace hexane
