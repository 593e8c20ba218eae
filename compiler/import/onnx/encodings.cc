#include "compiler/import/onnx/encodings.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/import/text_file.h"
#include "runtime/base/error.h"

namespace hexane::aimet {
namespace {

// The JSON library copies and prints by recursion, so values that may be deeply nested are held only by reference.
using Json = nlohmann::json;
using Numbers = Entry::Numbers;

const Json& field(const Json& object, const char* key) {
  if (!object.is_object() || !object.contains(key)) fail("it has no '{}'", key);
  return object[key];
}

bool has(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

std::string text(const Json& object, const char* key) {
  if (!field(object, key).is_string()) fail("its '{}' is not a string", key);
  return object[key].get<std::string>();
}

void flatten(const Json& value, std::span<const int64_t> shape, const char* key, std::vector<float>& values) {
  constexpr double kLargest = 1e38;
  if (shape.empty() ? !value.is_number() : !value.is_array() || std::ssize(value) != shape.front())
    fail("its '{}' is not a number, or a regular array of numbers", key);
  if (shape.empty()) return values.push_back(static_cast<float>(std::clamp(value.get<double>(), -kLargest, kLargest)));
  for (const Json& element : value) flatten(element, shape.subspan(1), key, values);
}

Numbers numbers(const Json& object, const char* key) {
  Numbers result;
  const Json* inner = &field(object, key);
  for (; inner->is_array() && !inner->empty() && result.shape.size() < kMaxRank; inner = &inner->front())
    result.shape.push_back(std::ssize(*inner));
  flatten(object[key], result.shape, key, result.values);
  if (result.shape.size() < 2) result.shape.clear();
  return result;
}

float number(const Json& object, const char* key) {
  const Numbers found = numbers(object, key);
  if (found.values.size() != 1) fail("its '{}' is not one number", key);
  return found.values.front();
}

int whole(const Json& object, const char* key, int least, int most) {
  const double value = number(object, key);
  if (value < least || value > most || value != std::floor(value))
    fail("its '{}' is {}; it must be a whole number from {} to {}", key, value, least, most);
  return static_cast<int>(value);
}

int width(const Json& object, const char* key) { return whole(object, key, 2, 32); }
int block_size(const Json& object) { return whole(object, "block_size", 1, kMaxElements); }
float half_range(int bits) { return std::ldexp(1.0F, bits - 1); }

bool is_float(const Json& object) {
  const std::string type = has(object, "dtype") ? lowercase(text(object, "dtype")) : "int";
  if (type != "int" && type != "float") fail("its 'dtype' is '{}', not INT or FLOAT", printable(type));
  return type == "float";
}

// Version 0 has an object for each channel. Files written by hand, as for Qualcomm's converters, may have only a range.
Entry read_version_0(const Json& channels) {
  if (!channels.is_array() || channels.empty()) fail("it is not a list of encodings");
  if (is_float(channels.front())) return {};
  Entry entry{.bits = width(channels.front(), "bitwidth")};
  for (const Json& channel : channels) {
    if (width(channel, "bitwidth") != entry.bits) fail("its channels differ in 'bitwidth'");
    const bool by_range = !has(channel, "scale") && has(channel, "min");
    const float low = by_range ? std::min(number(channel, "min"), 0.0F) : 0;
    const float scale = by_range ? (std::max(number(channel, "max"), 0.0F) - low) / (2 * half_range(entry.bits) - 1)
                                 : number(channel, "scale");
    entry.scales.values.push_back(scale);
    entry.offsets.values.push_back(by_range ? std::rint(low / scale) : number(channel, "offset"));
  }
  return entry;
}

Entry read_version_1(const Json& object) {
  if (is_float(object)) return {};
  Entry entry{.bits = width(object, "bw"), .scales = numbers(object, "scale"), .offsets = numbers(object, "offset")};
  const std::string kind = has(object, "enc_type") ? text(object, "enc_type") : "PER_TENSOR";
  if (kind == "PER_BLOCK" || kind == "LPBQ") {
    entry.block = block_size(object);
  } else if (kind != "PER_TENSOR" && kind != "PER_CHANNEL") {
    fail("its 'enc_type' is '{}'; Hexane reads PER_TENSOR, PER_CHANNEL, PER_BLOCK and LPBQ", printable(kind));
  }
  if (kind == "LPBQ") {
    entry.bits = width(object, "compressed_bw");
    entry.offsets = {{-half_range(entry.bits)}};
    entry.multiples = numbers(object, "per_block_int_scale");
  }
  if (has(object, "zero_point_shift")) {
    const std::vector<float> shifts = numbers(object, "zero_point_shift").values;
    if (entry.offsets.values.size() == 1) entry.offsets.values.resize(shifts.size(), float{entry.offsets.values[0]});
    if (shifts.size() != entry.offsets.values.size()) fail("its 'zero_point_shift' and 'offset' differ in length");
    std::ranges::transform(entry.offsets.values, shifts, entry.offsets.values.begin(), std::plus());
  }
  return entry;
}

// Version 2's fields are those of ONNX's QuantizeLinear.
Entry read_version_2(const Json& object) {
  const std::string type = text(object, "output_dtype");
  if (type == "float16" || type == "bfloat16" || type == "float32") return {};
  const bool is_signed = type.starts_with("int");
  const std::optional<int> bits =
      is_signed || type.starts_with("uint") ? whole_number<int>(type.substr(is_signed ? 3 : 4)) : std::nullopt;
  if (!bits || *bits < 2 || *bits > 32)
    fail("its 'output_dtype' is '{}'; Hexane reads integers of 2 to 32 bits, and float16", printable(type));

  Entry entry{.bits = *bits, .offsets = has(object, "y_zero_point") ? numbers(object, "y_zero_point") : Numbers{{0}}};
  for (float& offset : entry.offsets.values) offset = -offset - (is_signed ? half_range(*bits) : 0);
  if (has(object, "axis")) entry.axis = whole(object, "axis", -int{kMaxRank}, kMaxRank - 1);
  if (has(object, "block_size") && number(object, "block_size") != 0) entry.block = block_size(object);
  if (has(object, "per_block_int_scale")) {
    entry.scales = {numbers(object, "per_channel_float_scale").values};
    entry.multiples = numbers(object, "per_block_int_scale");
  } else if (const Json& scale = field(object, "y_scale"); scale.is_object()) {
    if (has(scale, "x_zero_point") || has(scale, "block_size"))
      fail("its 'y_scale' has a zero point or blocks of its own, which Hexane does not read");
    entry.scales = {numbers(scale, "x_scale").values};
    entry.multiples = numbers(scale, "x");
  } else {
    entry.scales = numbers(object, "y_scale");
  }
  return entry;
}

void add(const std::string& name, Entry (*read)(const Json&), const Json& value, Entries& entries) {
  within(formatted("'{}'", printable(name)), [&] {
    Entry entry = read(value);
    for (const Numbers* factors : {&entry.scales, &entry.multiples}) {
      for (const float scale : factors->values) {
        if (!std::isnormal(scale) || scale < 0) fail("it has a scale of {}; each must be positive", scale);
      }
    }
    if (!entries.emplace(name, std::move(entry)).second) fail("it has two encodings");
  });
}

Json parsed(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail("its JSON is malformed: {}", printable(reason.substr(reason.find(' ') + 1)));
  }
}

}  // namespace

Entries parse(std::string_view file) {
  const Json root = parsed(file);
  const std::string version = has(root, "version") ? text(root, "version") : "0.";
  if (!version.starts_with("0.") && !version.starts_with("1.") && !version.starts_with("2."))
    fail("its version is '{}'; Hexane reads 0.6.1, 1.0.0 and 2.x", printable(version));

  Entries entries;
  for (const char* key : {"activation_encodings", "param_encodings", "encodings"}) {
    if (!has(root, key)) continue;
    const Json& list = root[key];
    if (!list.is_structured()) fail("its '{}' is not a list", key);
    for (const auto& [name, value] : list.items()) {
      if (list.is_object()) {
        add(name, read_version_0, value, entries);
      } else {
        add(within(formatted("entry {} of '{}'", name, key), [&] { return text(value, "name"); }),
            version.starts_with("2.") ? read_version_2 : read_version_1, value, entries);
      }
    }
  }
  if (entries.empty())
    fail("it has no encodings; AIMET lists them under 'activation_encodings' and 'param_encodings', or 'encodings'");
  return entries;
}

}  // namespace hexane::aimet
