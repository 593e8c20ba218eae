#include "runtime/text/template_values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <functional>

#include "runtime/base/error.h"
#include "runtime/base/native.h"
#include "runtime/text/template_parser.h"

namespace hexane::llm::jinja {
namespace {

constexpr int kMaxValueDepth = 64;

std::string_view describe(const Value& value) {
  constexpr std::array kNames{"an undefined value", "none",   "a Boolean", "an integer",  "a float",
                              "a string",           "a list", "a dict",    "a namespace", "a macro"};
  return kNames[static_cast<size_t>(value.kind)];
}

bool among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// An argument that was ignored would give another prompt, with nothing said.
void allow(std::string_view name, const Arguments& arguments, size_t positional,
           std::initializer_list<std::string_view> named = {}) {
  if (arguments.positional.size() > positional) fail("'{}' takes at most {}", name, plural(positional, "argument"));
  for (size_t i = 0; i < arguments.named.size(); i += 2) {
    if (!among(arguments.named[i].text, named)) fail("'{}' of '{}' is not supported", arguments.named[i].text, name);
  }
}

std::string time_now(std::string_view format) {
  constexpr size_t kMaxBytes = 256;
  const std::tm local = native::local_time(std::time(nullptr));
  std::string text(kMaxBytes, '\0');
  if (format.size() > kMaxBytes) fail("a format of the time has over {} bytes", kMaxBytes);
  text.resize(std::strftime(text.data(), text.size(), std::string(format).c_str(), &local));
  return text;
}

}  // namespace

// Both sides of the division are exact, so its result is the nearest float. The C library's parser heeds the locale.
Value parse_float(std::string_view text) {
  constexpr size_t kMaxDigits = 15;
  std::string digits(text);
  const size_t point = std::min(digits.find('.'), digits.size());
  const auto whole = whole_number<int64_t>(digits.erase(point, 1));
  if (!whole || digits.size() > kMaxDigits) fail("'{}' is not a decimal number of up to {} digits", text, kMaxDigits);
  double divisor = 1;
  for (size_t i = point; i < digits.size(); ++i) divisor *= 10;
  return floating(static_cast<double>(*whole) / divisor);
}

bool Value::is_true() const {
  return kind >= Kind::kNamespace || number != 0 || real != 0 || !text.empty() || (items != nullptr && !items->empty());
}

int64_t Value::as_integer() const {
  if (!is_whole()) fail("found {} where an integer is needed", describe(*this));
  return number;
}

double Value::as_float() const { return kind == Kind::kFloat ? real : static_cast<double>(as_integer()); }

std::string_view Value::as_string() const {
  if (kind != Kind::kString) fail("found {} where a string is needed", describe(*this));
  return text;
}

Value Arguments::get(size_t position, std::string_view name) const {
  if (position < positional.size()) return positional[position];
  for (size_t i = 0; i < named.size(); i += 2) {
    if (named[i].text == name) return named[i + 1];
  }
  return {};
}

void Values::spend(uint64_t cost) {
  if (cost > budget_) fail("it takes too many steps or too much memory");
  budget_ -= cost;
}

void Values::append(MarkedText& text, std::string_view more) {
  spend(more.size() + 1);
  const auto next = untrusted_.upper_bound(more.data());
  if (next == untrusted_.end() || std::less()(more.data(), next->second->text.data()))
    return text.append(more, MarkedText::kTrusted);
  const MarkedText& owner = *next->second;
  text.text += more;
  text.marks.append(owner.marks, more.data() - owner.text.data(), more.size());
}

void Values::push(Items& items, const Value& value) {
  spend(sizeof(Value));
  items.push_back(value);
}

Value Values::string(MarkedText text) {
  spend(sizeof(MarkedText) + text.text.size());
  const MarkedText& kept = strings_.emplace_back(std::move(text));
  if (kept.marks.find(MarkedText::kUntrusted) != std::string::npos)
    untrusted_[kept.text.data() + kept.text.size()] = &kept;
  return borrowed(kept.text);
}

Value Values::collection(Kind kind, Items items) {
  spend(sizeof(Value) * (items.size() + 1));
  return {kind, 0, {}, &collections_.emplace_back(std::move(items))};
}

std::string_view Values::printed(const Value& value) {
  if (value.kind == Kind::kNone) return "None";
  if (value.kind == Kind::kBoolean) return value.is_true() ? "True" : "False";
  if (value.kind == Kind::kInteger) return string({std::to_string(value.number), MarkedText::kTrusted}).text;
  if (value.kind == Kind::kFloat) {
    const std::string text = formatted("{}", value.real);
    return string({text.find_first_of(".en") == text.npos ? text + ".0" : text, MarkedText::kTrusted}).text;
  }
  if (value.kind > Kind::kString) fail("printing {} is not supported", describe(value));
  return value.text;
}

const Items& Values::elements(const Value& value) {
  if (value.kind == Kind::kList) return *value.items;
  Items& result = *collection(Kind::kList, {}).items;
  if (value.kind == Kind::kDict) {
    for (size_t i = 0; i < value.items->size(); i += 2) push(result, (*value.items)[i]);
  } else if (value.kind == Kind::kString) {
    for (size_t at = 0; at < value.text.size(); at += result.back().text.size()) {
      push(result, borrowed(value.text.substr(at, first_character(value.text.substr(at)).size)));
    }
  } else if (value.kind != Kind::kUndefined) {
    fail("{} has no elements", describe(value));
  }
  return result;
}

bool Values::equal(const Value& left, const Value& right, int depth) {
  spend(2 + (left.text.size() == right.text.size() ? left.text.size() : 0));
  if (depth > kMaxValueDepth) fail("a value is nested too deeply");
  if (left.is_whole() && right.is_whole()) return left.number == right.number;
  if (left.is_number() && right.is_number()) return left.as_float() == right.as_float();
  if (left.kind != right.kind) return false;
  if (left.kind != Kind::kList && left.kind != Kind::kDict) {
    return left.text == right.text && left.items == right.items && left.macro == right.macro;
  }
  if (left.items->size() != right.items->size()) return false;
  const bool dict = left.kind == Kind::kDict;
  for (size_t i = dict ? 1 : 0; i < left.items->size(); i += dict ? 2 : 1) {
    const Value* other = dict ? find(*right.items, (*left.items)[i - 1]) : &(*right.items)[i];
    if (other == nullptr || !equal((*left.items)[i], *other, depth + 1)) return false;
  }
  return true;
}

Value* Values::find(Items& pairs, const Value& key) {
  if (key.kind > Kind::kString) fail("{} cannot be a key", describe(key));
  for (size_t i = 0; i < pairs.size(); i += 2) {
    if (equal(pairs[i], key)) return &pairs[i + 1];
  }
  return nullptr;
}

void Values::assign(Items& pairs, const Value& key, const Value& value) {
  if (Value* found = find(pairs, key)) {
    *found = value;
  } else {
    push(pairs, key);
    push(pairs, value);
  }
}

size_t Values::search(std::string_view text, std::string_view wanted) {
  for (size_t at = 0; at + wanted.size() <= text.size(); ++at) {
    const auto same = std::ranges::mismatch(wanted, text.substr(at)).in1;
    spend(1 + (same - wanted.begin()));
    if (same == wanted.end()) return at;
  }
  return text.npos;
}

Value Values::item(const Value& object, const Value& key) {
  if (object.kind == Kind::kUndefined) fail("an undefined value has no item '{}'", printed(key));
  if (object.kind == Kind::kDict || object.kind == Kind::kNamespace) {
    const Value* found = find(*object.items, key);
    return found != nullptr ? *found : Value{};
  }
  if (!key.is_whole() || (object.kind != Kind::kList && object.kind != Kind::kString)) return {};
  const Items& items = elements(object);
  const int64_t index = key.number < 0 ? key.number + std::ssize(items) : key.number;
  return index >= 0 && index < std::ssize(items) ? items[index] : Value{};
}

Value Values::slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.kind != Kind::kList && object.kind != Kind::kString) fail("{} cannot be sliced", describe(object));
  const Items& items = elements(object);
  const int64_t size = std::ssize(items);
  const int64_t stride = step.kind == Kind::kNone ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) fail("a slice's step is 0");
  const int64_t first = stride > 0 ? 0 : size - 1, last = stride > 0 ? size : -1;
  const auto bound = [&](const Value& value, int64_t otherwise) {
    if (value.kind == Kind::kNone) return otherwise;
    return std::clamp(value.as_integer() + (value.number < 0 ? size : 0), std::min(first, last), std::max(first, last));
  };
  Items result;
  for (int64_t i = bound(start, first), end = bound(stop, last); stride > 0 ? i < end : i > end; i += stride) {
    result.push_back(items[i]);
  }
  return object.kind == Kind::kString ? joined(result, "") : collection(Kind::kList, std::move(result));
}

Value Values::arithmetic(std::string_view symbol, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (overflows = right == 0 || left == INT64_MIN; !overflows) {
    const bool floored = left % right != 0 && (left < 0) != (right < 0);
    result = symbol == "%" ? left % right + (floored ? right : 0) : left / right - (floored ? 1 : 0);
  }
  if (overflows) fail("{} {} {} is out of range", left, symbol, right);
  return integer(result);
}

Value Values::operate(std::string_view symbol, const Value& left, const Value& right) {
  const auto both = [&](Kind kind) { return left.kind == kind && right.kind == kind; };
  const bool whole = left.is_whole() && right.is_whole();
  if (symbol == "==" || symbol == "!=") return boolean(equal(left, right) == (symbol == "=="));
  if (symbol == "in") {
    if (right.kind == Kind::kString) return boolean(search(right.text, left.as_string()) != std::string::npos);
    return boolean(std::ranges::any_of(elements(right), [&](const Value& other) { return equal(left, other); }));
  }
  if (symbol[0] == '<' || symbol[0] == '>') {
    spend(std::min(left.text.size(), right.text.size()));
    const std::partial_ordering order = both(Kind::kString) ? left.text <=> right.text
                                        : whole             ? left.number <=> right.number
                                                            : left.as_float() <=> right.as_float();
    return boolean(order == 0 ? symbol.size() == 2 : symbol[0] == '<' ? order < 0 : order > 0);
  }
  if (symbol == "~" || (symbol == "+" && both(Kind::kString))) return joined({left, right}, "");
  if (symbol == "+" && both(Kind::kList)) {
    const Value sum = collection(Kind::kList, *left.items);
    for (const Value& value : *right.items) push(*sum.items, value);
    return sum;
  }
  if (symbol == "*" && left.kind == Kind::kString) {
    MarkedText text;
    for (int64_t i = 0; i < right.as_integer(); ++i) append(text, left.text);
    return string(std::move(text));
  }
  if (whole) return arithmetic(symbol, left.number, right.number);
  if (!left.is_number() || !right.is_number() || !among(symbol, {"+", "-", "*"}))
    fail("'{}' cannot take {} and {}", symbol, describe(left), describe(right));
  const double a = left.as_float(), b = right.as_float();
  return floating(symbol == "+" ? a + b : symbol == "-" ? a - b : a * b);
}

Value Values::joined(const Items& items, std::string_view separator) {
  MarkedText text;
  for (const Value& value : items) {
    if (&value != items.data()) append(text, separator);
    append(text, printed(value));
  }
  return string(std::move(text));
}

Value Values::split(std::string_view text, const Value& separator, const Value& limit) {
  const Value parts = collection(Kind::kList, {});
  const uint64_t most = limit.is_absent() ? UINT64_MAX : static_cast<uint64_t>(limit.as_integer());
  if (separator.is_absent()) {
    spend(text.size());
    while (!(text = strip_left(text, is_python_space)).empty()) {
      const size_t after = parts.items->size() < most ? strip_left(text, std::not_fn(is_python_space)).size() : 0;
      push(*parts.items, borrowed(text.substr(0, text.size() - after)));
      text.remove_prefix(text.size() - after);
    }
    return parts;
  }
  if (separator.as_string().empty()) fail("an empty string cannot be split at or replaced");
  for (size_t at = 0; parts.items->size() < most && (at = search(text, separator.text)) != text.npos;) {
    push(*parts.items, borrowed(text.substr(0, at)));
    text.remove_prefix(at + separator.text.size());
  }
  push(*parts.items, borrowed(text));
  return parts;
}

Value Values::strip(std::string_view name, std::string_view text, const Value& characters) {
  const auto unwanted = [&](char32_t code) {
    spend(1);
    if (characters.is_absent()) return is_python_space(code);
    std::string character;
    append_character(character, code);
    return search(characters.as_string(), character) != text.npos;
  };
  if (name != "rstrip") text = strip_left(text, unwanted);
  return borrowed(name != "lstrip" ? strip_right(text, unwanted) : text);
}

Value Values::change_case(std::string_view name, std::string_view text) {
  if (name == "lower" && capitals_ != nullptr) return lower(text);
  MarkedText result;
  append(result, text);
  result.text = lowercase(text);
  bool in_word = false;
  for (char& c : result.text) {
    if (static_cast<unsigned char>(c) >= 0x80) fail("'{}' is supported only for ASCII", name);
    const bool letter = c >= 'a' && c <= 'z';
    const bool raised =
        name == "upper" || (name == "title" && !in_word) || (name == "capitalize" && &c == result.text.data());
    if (letter && raised) c = static_cast<char>(c - 'a' + 'A');
    in_word = letter;
  }
  return string(std::move(result));
}

Value Values::lower(std::string_view text) {
  MarkedText given, result;
  append(given, text);
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = first_character(text.substr(at));
    const stored::Capital* capital = capitals_->LookupByKey(uint32_t{code});
    if (capital != nullptr && capital->lower() == 0) fail("'lower' is not supported for {}", text.substr(at, size));
    append_character(result.text, capital != nullptr ? capital->lower() : code);
    result.marks.resize(result.text.size(), given.marks[at]);
    at += size;
  }
  return string(std::move(result));
}

// Python's str.format, for fields that are empty, a position or a name.
Value Values::format(std::string_view pattern, const Arguments& arguments) {
  MarkedText text;
  for (size_t next = 0, at = 0; (at = pattern.find_first_of("{}")) != pattern.npos;) {
    const bool doubled = pattern.substr(at + 1).starts_with(pattern[at]);
    append(text, pattern.substr(0, doubled ? at + 1 : at));
    const size_t end = doubled ? at + 1 : pattern.find('}', at);
    if (end == pattern.npos || end == at) fail("a format has a single '{}'", pattern[at]);
    if (!doubled) {
      const std::string_view field = pattern.substr(at + 1, end - at - 1);
      spend(field.size() + arguments.named.size());
      const Value value = arguments.get(field.empty() ? next++ : whole_number<size_t>(field).value_or(SIZE_MAX), field);
      if (value.kind == Kind::kUndefined) fail("a format's field {{{}}} has no value, or is not supported", field);
      append(text, printed(value));
    }
    pattern.remove_prefix(end + 1);
  }
  append(text, pattern);
  return string(std::move(text));
}

// By key, whatever its case. Templates' dicts are small, and an insertion sort takes little code.
Value Values::sorted_items(const Value& dict) {
  const auto key_of = [&](const Value& pair) {
    spend(sizeof(Value));
    const Value& key = pair.items->front();
    return key.kind == Kind::kString ? change_case("lower", key.text) : key;
  };
  const Value list = method("items", dict, {});
  Items& pairs = *list.items;
  for (size_t i = 1; i < pairs.size(); ++i) {
    for (size_t j = i; j > 0 && operate("<", key_of(pairs[j]), key_of(pairs[j - 1])).is_true(); --j)
      std::swap(pairs[j], pairs[j - 1]);
  }
  return list;
}

Value Values::function(std::string_view name, const Arguments& arguments) {
  const Value first = arguments.get(0);
  if (name == "raise_exception") fail("{}", printed(first));
  if (name == "strftime_now") return string({time_now(first.as_string()), MarkedText::kTrusted});
  if (name == "namespace" || name == "dict") {
    if (!arguments.positional.empty()) fail("'{}' takes only named arguments", name);
    return collection(name == "dict" ? Kind::kDict : Kind::kNamespace, arguments.named);
  }
  if (name != "range") fail("the function '{}' is not supported", name);
  allow(name, arguments, 3);
  const size_t count = arguments.positional.size();
  const int64_t stop = arguments.get(count > 1 ? 1 : 0).as_integer();
  const int64_t step = count > 2 ? arguments.get(2).as_integer() : 1;
  if (step == 0) fail("a range's step is 0");
  const Value range = collection(Kind::kList, {});
  for (int64_t i = count > 1 ? first.as_integer() : 0; step > 0 ? i < stop : i > stop;) {
    push(*range.items, integer(i));
    i = arithmetic("+", i, step).number;
  }
  return range;
}

Value Values::method(std::string_view name, const Value& object, const Arguments& arguments) {
  const Value first = arguments.get(0);
  if (object.kind == Kind::kDict && name == "get") {
    const Value* found = find(*object.items, first);
    return found != nullptr ? *found : arguments.positional.size() > 1 ? arguments.get(1) : Value{Kind::kNone};
  }
  if (object.kind == Kind::kDict && among(name, {"keys", "values", "items"})) {
    const Value list = collection(Kind::kList, {});
    for (size_t i = 0; i < object.items->size(); i += 2) {
      const Value key = (*object.items)[i], value = (*object.items)[i + 1];
      push(*list.items, name == "keys" ? key : name == "values" ? value : collection(Kind::kList, {key, value}));
    }
    return list;
  }
  if (object.kind == Kind::kString) {
    const std::string_view text = object.text;
    if (name == "format") return format(text, arguments);
    if (name == "split") return split(text, arguments.get(0, "sep"), arguments.get(1, "maxsplit"));
    if (name == "replace") {
      const Value parts = split(text, borrowed(first.as_string()), arguments.get(2, "count"));
      return joined(*parts.items, arguments.get(1).as_string());
    }
    allow(name, arguments, 1);
    if (among(name, {"strip", "lstrip", "rstrip"})) return strip(name, text, first);
    if (among(name, {"upper", "lower", "title", "capitalize"})) return change_case(name, text);
    if (name == "join") return joined(elements(first), text);
    if (name == "startswith" || name == "endswith") {
      return boolean(
          std::ranges::any_of(first.kind == Kind::kList ? *first.items : Items{first}, [&](const Value& end) {
            spend(sizeof(Value) + end.as_string().size());
            return name == "startswith" ? text.starts_with(end.text) : text.ends_with(end.text);
          }));
    }
  }
  fail("the method '{}' of {} is not supported", name, describe(object));
}

Value Values::select(std::string_view name, const Value& list, const Arguments& arguments) {
  const size_t at = name.ends_with("attr") ? 1 : 0;
  const Value test_name = arguments.get(at);
  const Value result = collection(Kind::kList, {});
  if (!list.is_true()) return result;
  for (const Value& element : elements(list)) {
    spend(sizeof(Value));
    const Value value = at == 1 ? item(element, arguments.get(0)) : element;
    const bool passes = test_name.is_absent() ? value.is_true() : test(test_name.text, value, arguments.get(at + 1));
    if (passes == name.starts_with("select")) push(*result.items, element);
  }
  return result;
}

Value Values::filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (among(name, {"select", "reject", "selectattr", "rejectattr"})) return select(name, value, arguments);
  if (name == "replace") return method(name, borrowed(printed(value)), arguments);
  if (name == "default" || name == "d") {
    const bool missing = value.kind == Kind::kUndefined || (arguments.get(1, "boolean").is_true() && !value.is_true());
    if (!missing) return value;
    return arguments.positional.empty() && arguments.named.empty() ? borrowed("") : arguments.get(0, "default_value");
  }
  if (name == "tojson") {
    allow(name, arguments, 0, {"indent", "ensure_ascii"});
    if (arguments.get(0, "ensure_ascii").is_true()) fail("'ensure_ascii' of 'tojson' is not supported");
    MarkedText text;
    write_json(text, value, arguments.get(0, "indent"), 0);
    return string(std::move(text));
  }
  if (name == "map") {
    allow(name, arguments, 1, {"attribute"});
    const Value inner = arguments.get(0), result = collection(Kind::kList, {});
    for (const Value& element : elements(value)) {
      push(*result.items,
           inner.is_absent() ? item(element, arguments.get(0, "attribute")) : filter(inner.text, element, {}));
    }
    return result;
  }
  allow(name, arguments, name == "trim" || name == "join" ? 1 : 0);
  if (name == "trim") return strip(name, printed(value), arguments.get(0));
  if (name == "join") return joined(elements(value), printed(arguments.get(0)));
  if (name == "string" || name == "safe") return borrowed(printed(value));
  if (among(name, {"upper", "lower", "title", "capitalize"})) return change_case(name, printed(value));
  if (name == "length" || name == "count") return integer(std::ssize(elements(value)));
  if (name == "list") return collection(Kind::kList, elements(value));
  if (name == "first" || name == "last") return item(filter("list", value, {}), integer(name == "first" ? 0 : -1));
  if (name == "items") return value.kind == Kind::kUndefined ? value : method(name, value, {});
  if (name == "reverse") return slice(value, {Kind::kNone}, {Kind::kNone}, integer(-1));
  if (name == "dictsort") return sorted_items(value);
  spend(value.text.size());
  if (name == "float")
    return value.is_number() ? floating(value.as_float()) : parse_float(strip(name, value.as_string(), {}).text);
  if (name == "int" && value.kind == Kind::kFloat) {
    if (!(std::abs(value.real) < 0x1p63)) fail("{} is out of range", printed(value));
    return integer(static_cast<int64_t>(value.real));
  }
  if (name == "int") {
    return integer(whole_number<int64_t>(strip(name, value.text, {}).text).value_or(value.number));
  }
  fail("the filter '{}' is not supported", name);
}

bool Values::test(std::string_view name, const Value& value, const Value& other) {
  const Kind kind = value.kind;
  if (name == "defined") return kind != Kind::kUndefined;
  if (name == "undefined") return kind == Kind::kUndefined;
  if (name == "none") return kind == Kind::kNone;
  if (name == "boolean") return kind == Kind::kBoolean;
  if (name == "true" || name == "false") return kind == Kind::kBoolean && value.is_true() == (name == "true");
  if (name == "integer") return kind == Kind::kInteger;
  if (name == "float") return kind == Kind::kFloat;
  if (name == "number") return value.is_number();
  if (name == "string") return kind == Kind::kString;
  if (name == "mapping") return kind == Kind::kDict;
  if (name == "iterable" || name == "sequence") {
    return kind == Kind::kUndefined || kind == Kind::kString || kind == Kind::kList || kind == Kind::kDict;
  }
  if (name == "odd" || name == "even") return (value.as_integer() % 2 != 0) == (name == "odd");
  if (among(name, {"equalto", "eq", "=="})) return equal(value, other);
  if (name == "ne" || name == "!=") return !equal(value, other);
  if (name == "in") return operate(name, value, other).is_true();
  fail("the test '{}' is not supported", name);
}

// As Python's json.dumps, with ensure_ascii off.
void Values::write_json(MarkedText& out, const Value& value, const Value& indent, int depth) {
  if (depth > kMaxValueDepth) fail("a value is nested too deeply");
  if (value.kind == Kind::kNone) return append(out, "null");
  if (value.is_number()) return append(out, lowercase(printed(value)));
  if (value.kind == Kind::kString) {
    append(out, "\"");
    for (const char& c : value.text) {
      if (const size_t escape = std::string_view("\"\\\b\f\n\r\t").find(c); escape != std::string::npos) {
        append(out, std::string{'\\', "\"\\bfnrt"[escape]});
      } else if (static_cast<unsigned char>(c) < ' ') {
        append(out, formatted("\\u{:04x}", int{c}));
      } else {
        append(out, {&c, 1});  // not a copy, which would lose its mark
      }
    }
    return append(out, "\"");
  }
  const bool dict = value.kind == Kind::kDict;
  if (!dict && value.kind != Kind::kList) fail("{} cannot be written as JSON", describe(value));
  const auto new_line = [&](int level) {
    if (indent.is_absent()) return;
    append(out, "\n");
    for (int i = 0; i < level; ++i) append(out, operate("*", borrowed(" "), indent).text);
  };
  append(out, dict ? "{" : "[");
  for (size_t i = 0; i < value.items->size(); ++i) {
    const Value& element = (*value.items)[i];
    if (dict && i % 2 == 1) {
      append(out, ": ");
    } else {
      if (i > 0) append(out, indent.is_absent() ? ", " : ",");
      new_line(depth + 1);
    }
    write_json(out, dict && i % 2 == 0 ? borrowed(printed(element)) : element, indent, depth + 1);
  }
  if (!value.items->empty()) new_line(depth);
  append(out, dict ? "}" : "]");
}

}  // namespace hexane::llm::jinja
