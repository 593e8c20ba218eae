// A template's values, and Python's and Jinja's operations on them.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "runtime/text/template.h"

namespace hexane::llm::jinja {

struct Node;
struct Value;
using Items = std::vector<Value>;

enum class Kind { kUndefined, kNone, kBoolean, kInteger, kFloat, kString, kList, kDict, kNamespace, kMacro };

// A value owns nothing (Values is its arena), so copies are cheap, and cycles and long chains need no care when freed.
struct Value {
  Kind kind = Kind::kUndefined;
  int64_t number = 0;
  std::string_view text = {};
  Items* items = nullptr;  // of a dict or a namespace: key, value, key, value...
  const Node* macro = nullptr;
  double real = 0;

  bool is_whole() const { return kind == Kind::kInteger || kind == Kind::kBoolean; }
  bool is_number() const { return is_whole() || kind == Kind::kFloat; }
  bool is_absent() const { return kind == Kind::kUndefined || kind == Kind::kNone; }
  bool is_true() const;

  // These fail for any other kind.
  int64_t as_integer() const;
  double as_float() const;  // of any number
  std::string_view as_string() const;
};

inline Value boolean(bool value) { return {Kind::kBoolean, value ? 1 : 0}; }
inline Value integer(int64_t value) { return {Kind::kInteger, value}; }
inline Value floating(double value) { return {.kind = Kind::kFloat, .real = value}; }
inline Value borrowed(std::string_view text) { return {Kind::kString, 0, text}; }

// Fails unless the text is up to 15 digits, with or without a sign and a point.
Value parse_float(std::string_view text);

struct Arguments {
  Items positional;
  Items named;  // name, value, name, value...

  // Undefined if it was not given.
  Value get(size_t position, std::string_view name = {}) const;
};

// Owns what one rendering makes. Time and memory come out of one budget, in which a byte read or kept costs 1.
class Values {
 public:
  Values(uint64_t budget, const Capitals* capitals) : budget_(budget), capitals_(capitals) {}

  void spend(uint64_t cost);

  // Appends text with its marks, which are found from its address. Bytes that `string` did not store are trusted.
  void append(MarkedText& text, std::string_view more);

  Value string(MarkedText text);
  Value collection(Kind kind, Items items);

  std::string_view printed(const Value& value);
  const Items& elements(const Value& value);

  // In a list of keys and values. `find` gives null if there is no such key.
  Value* find(Items& pairs, const Value& key);
  void assign(Items& pairs, const Value& key, const Value& value);

  Value item(const Value& object, const Value& key);
  Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);
  Value operate(std::string_view symbol, const Value& left, const Value& right);

  Value function(std::string_view name, const Arguments& arguments);
  Value method(std::string_view name, const Value& object, const Arguments& arguments);
  Value filter(std::string_view name, const Value& value, const Arguments& arguments);
  bool test(std::string_view name, const Value& value, const Value& other);

 private:
  void push(Items& items, const Value& value);
  bool equal(const Value& left, const Value& right, int depth = 0);
  size_t search(std::string_view text, std::string_view wanted);
  Value arithmetic(std::string_view symbol, int64_t left, int64_t right);
  Value joined(const Items& items, std::string_view separator);
  Value split(std::string_view text, const Value& separator, const Value& limit);
  Value strip(std::string_view name, std::string_view text, const Value& characters);
  Value change_case(std::string_view name, std::string_view text);
  Value lower(std::string_view text);
  Value format(std::string_view pattern, const Arguments& arguments);
  Value sorted_items(const Value& dict);
  Value select(std::string_view name, const Value& list, const Arguments& arguments);
  void write_json(MarkedText& out, const Value& value, const Value& indent, int depth);

  uint64_t budget_;
  const Capitals* capitals_;
  std::deque<MarkedText> strings_;
  std::map<const char*, const MarkedText*> untrusted_;  // the strings with untrusted bytes, by end address
  std::deque<Items> collections_;
};

}  // namespace hexane::llm::jinja
