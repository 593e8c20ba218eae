#include "runtime/text/template_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/base/error.h"

namespace hexane::llm::jinja {
namespace {

constexpr size_t kMaxSourceBytes = size_t{256} * 1024;
constexpr int kMaxNesting = 64;
constexpr int kMaxHeight = 200;  // a chain such as a + b + c grows a tree with no nesting

using Words = std::initializer_list<std::string_view>;

bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
bool is_letter(char32_t c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c); }

Node constant(std::string_view name) { return {NodeKind::kConstant, std::string(name)}; }

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  // Parses statements up to one of these closing tags, whose name is left in `ended_by_`; with none, to the end.
  Node block(Words ends) {
    const NestingGuard guard(*this);
    Node result{NodeKind::kBlock};
    while (true) {
      const char tag = text_before_tag(result);
      if (tag == 0) {
        if (ends.size() != 0) error(formatted("'{}' is missing", *(ends.end() - 1)));
        return result;
      }
      if (tag == '#') {
        const size_t end = rest_.find("#}");
        if (end == rest_.npos) error("a comment never ends");
        rest_.remove_prefix(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
        close("#}");
      } else if (tag == '{') {
        add(result, wrap(NodeKind::kPrint, expression()));
        close("}}");
      } else if (const std::string_view word = name(); std::ranges::find(ends, word) != ends.end()) {
        ended_by_ = word;
        return result;
      } else {
        add(result, statement(word));
        close("%}");
      }
    }
  }

 private:
  struct NestingGuard {
    explicit NestingGuard(Parser& owner) : parser(owner) {
      if (++parser.nesting_ > kMaxNesting) parser.error("it is nested too deeply");
    }
    ~NestingGuard() { --parser.nesting_; }
    Parser& parser;
  };

  [[noreturn]] void error(std::string_view problem) const {
    fail("line {}: {}", std::count(source_.begin(), source_.end() - rest_.size(), '\n') + 1, problem);
  }

  [[noreturn]] void expected(std::string_view what) const {
    error(formatted("expected {} at '{}'", what, rest_.substr(0, std::min<size_t>(rest_.find('\n'), 20))));
  }

  void add(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxHeight) error("it is nested too deeply");
    parent.children.push_back(std::move(child));
  }

  Node wrap(NodeKind kind, Node child, std::string_view text = {}) const {
    Node parent{kind, std::string(text)};
    add(parent, std::move(child));
    return parent;
  }

  // Adds the text before the next tag to the block, and opens the tag. Returns its second character, or 0 at the end.
  char text_before_tag(Node& block) {
    size_t at = rest_.find('{');
    while (at != rest_.npos && rest_.substr(at + 1, 1).find_first_of("{%#") != 0) at = rest_.find('{', at + 1);
    const bool starts_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    std::string_view text = rest_.substr(0, at);
    const char tag = at == rest_.npos ? '\0' : rest_[at + 1];
    rest_.remove_prefix(tag == 0 ? rest_.size() : at + 2);
    if (skip("-")) {
      text = strip_right(text, is_python_space);
    } else if (!skip("+") && (tag == '%' || tag == '#')) {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line) && strip_left(text.substr(line), is_python_space).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) add(block, wrap(NodeKind::kPrint, {NodeKind::kString, std::string(text)}));
    return tag;
  }

  void close(std::string_view mark) {
    skip_spaces();
    const bool strips = skip("-");
    const bool keeps_newline = mark == "}}" || (!strips && skip("+"));
    if (!skip(mark)) expected(mark);
    if (strips) {
      skip_spaces();
    } else if (!keeps_newline) {
      skip("\n");
    }
  }

  void skip_spaces() { rest_ = strip_left(rest_, is_python_space); }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view next_word() {
    skip_spaces();
    return rest_.substr(0, rest_.size() - strip_left(rest_, is_letter).size());
  }

  bool sees(std::string_view token) {
    if (const std::string_view word = next_word(); !word.empty()) return word == token;
    const auto starts = [&](std::string_view text) { return rest_.starts_with(text); };
    return starts(token) && std::ranges::none_of(Words{"%}", "-%}", "+%}", "-}}"}, starts) &&
           (token != "=" || !starts("=="));
  }

  bool accept(std::string_view token) { return sees(token) && skip(token); }

  void expect(std::string_view token) {
    if (!accept(token)) expected(token);
  }

  std::string_view name() {
    const std::string_view word = next_word();
    if (word.empty() || is_digit(word[0])) expected("a name");
    skip(word);
    return word;
  }

  Node body(Words ends) {
    close("%}");
    return block(ends);
  }

  // Parses a statement, but for the closing mark of its last tag.
  Node statement(std::string_view word) {
    if (word == "if") return if_statement();
    if (word == "for") return for_statement();
    if (word == "set") return set_statement();
    if (word == "macro") return macro();
    if (word == "break") return {NodeKind::kBreak};
    if (word == "continue") return {NodeKind::kContinue};
    if (word == "generation") return body({"endgeneration"});  // it marks the assistant's text, for training
    error(formatted("the tag '{}' is out of place or not supported", word));
  }

  Node if_statement() {
    Node result{NodeKind::kIf};
    do {
      add(result, expression());
      add(result, body({"elif", "else", "endif"}));
    } while (ended_by_ == "elif");
    if (ended_by_ == "else") {
      add(result, constant("true"));
      add(result, body({"endif"}));
    }
    return result;
  }

  Node for_statement() {
    Node result = wrap(NodeKind::kFor, target());
    expect("in");
    add(result, binary(0));
    add(result, accept("if") ? expression() : constant("true"));
    add(result, body({"else", "endfor"}));
    add(result, ended_by_ == "else" ? body({"endfor"}) : Node{NodeKind::kBlock});
    return result;
  }

  Node set_statement() {
    Node result = wrap(NodeKind::kSet, target());
    Node value = accept("=") ? expression() : body({"endset"});
    if (sees(",")) value = wrap(NodeKind::kList, std::move(value));
    while (accept(",")) add(value, expression());
    add(result, std::move(value));
    return result;
  }

  Node macro() {
    Node result{NodeKind::kMacro, std::string(name())};
    expect("(");
    separated(")", [&] {
      const std::string_view parameter = name();
      add(result, wrap(NodeKind::kKeyword, accept("=") ? expression() : constant(""), parameter));
    });
    add(result, body({"endmacro"}));
    std::ranges::rotate(result.children, result.children.end() - 1);
    return result;
  }

  Node target() {
    Node first{NodeKind::kName, std::string(name())};
    if (accept(".")) return item(std::move(first), {NodeKind::kString, std::string(name())});
    if (!sees(",")) return first;
    Node names = wrap(NodeKind::kList, std::move(first));
    while (accept(",")) add(names, {NodeKind::kName, std::string(name())});
    return names;
  }

  void separated(std::string_view end, auto element) {
    while (!accept(end)) {
      element();
      if (!accept(",")) return expect(end);
    }
  }

  Node expression() {
    const NestingGuard guard(*this);
    Node value = binary(0);
    while (accept("if")) {
      value = wrap(NodeKind::kChoice, std::move(value));
      add(value, binary(0));
      add(value, accept("else") ? expression() : constant(""));
    }
    return value;
  }

  Node binary(size_t level) {
    // Loosest first. Here `not` is the start of `not in`.
    static constexpr std::array<std::array<std::string_view, 8>, 6> kLevels{
        {{"or"}, {"and"}, {"==", "!=", "<=", ">=", "<", ">", "in", "not"}, {"+", "-"}, {"~"}, {"*", "//", "%"}}};
    constexpr size_t kComparison = 2;
    if (level == kLevels.size()) return filtered(unary());
    if (level == kComparison && accept("not")) {
      const NestingGuard guard(*this);
      return wrap(NodeKind::kNot, binary(level));
    }
    Node left = binary(level + 1);
    for (bool chained = false;; chained = true) {
      const auto symbol = std::ranges::find_if(kLevels[level], [&](auto s) { return !s.empty() && accept(s); });
      if (symbol == kLevels[level].end()) return left;
      if (chained && level == kComparison) error("chained comparisons are not supported");
      const bool negated = *symbol == "not";
      if (negated) expect("in");
      left = wrap(NodeKind::kOperator, std::move(left), negated ? "in" : *symbol);
      add(left, binary(level + 1));
      if (negated) left = wrap(NodeKind::kNot, std::move(left));
    }
  }

  Node unary() {
    if (!accept("-")) return postfix(primary());
    const NestingGuard guard(*this);
    Node negative = wrap(NodeKind::kOperator, {NodeKind::kNumber, "0"}, "-");
    add(negative, unary());
    return negative;
  }

  Node filtered(Node value) {
    while (true) {
      if (accept("|")) {
        value = wrap(NodeKind::kFilter, std::move(value), name());
        if (accept("(")) arguments(value);
      } else if (accept("is")) {
        const bool negated = accept("not");
        value = wrap(NodeKind::kTest, std::move(value), name());
        const std::string_view word = next_word();
        if (accept("(")) {
          arguments(value);
        } else if (sees("'") || sees("\"") || sees("[") ||
                   !(word.empty() || word == "and" || word == "or" || word == "else" || word == "if")) {
          add(value, postfix(primary()));
        }
        if (negated) value = wrap(NodeKind::kNot, std::move(value));
      } else {
        return value;
      }
    }
  }

  void arguments(Node& call) {
    separated(")", [&] {
      Node value = expression();
      const bool keyword = value.kind == NodeKind::kName && accept("=");
      add(call, keyword ? wrap(NodeKind::kKeyword, expression(), value.text) : std::move(value));
    });
  }

  Node item(Node object, Node key) const {
    Node result = wrap(NodeKind::kItem, std::move(object));
    add(result, std::move(key));
    return result;
  }

  Node postfix(Node value) {
    while (true) {
      if (accept(".")) {
        const std::string_view key = next_word();
        if (key.empty()) expected("a name");
        skip(key);
        if (value.kind == NodeKind::kNumber) {
          value.text.append(".").append(key);
        } else if (accept("(")) {
          value = wrap(NodeKind::kMethod, std::move(value), key);
          arguments(value);
        } else {
          value = item(std::move(value), {is_digit(key[0]) ? NodeKind::kNumber : NodeKind::kString, std::string(key)});
        }
      } else if (accept("[")) {
        const auto bound = [&] { return sees(":") || sees("]") ? constant("none") : expression(); };
        value = item(std::move(value), bound());
        if (accept(":")) {
          value.kind = NodeKind::kSlice;
          add(value, bound());
          add(value, accept(":") ? bound() : constant("none"));
        }
        expect("]");
      } else if (value.kind == NodeKind::kName && accept("(")) {
        value.kind = NodeKind::kCall;
        arguments(value);
      } else {
        return value;
      }
    }
  }

  Node primary() {
    if (sees("'") || sees("\"")) {
      Node text{NodeKind::kString};
      while (sees("'") || sees("\"")) read_string(text.text);
      return text;
    }
    if (accept("{")) {
      Node dict{NodeKind::kDict};
      separated("}", [&] {
        add(dict, expression());
        expect(":");
        add(dict, expression());
      });
      return dict;
    }
    if (const bool round = accept("("); round || accept("[")) {
      Node list{NodeKind::kList};
      bool comma = false;
      separated(round ? ")" : "]", [&] {
        add(list, expression());
        comma = comma || sees(",");
      });
      return round && !comma && !list.children.empty() ? std::move(list.children[0]) : std::move(list);
    }
    const std::string_view word = next_word();
    if (word.empty()) expected("a value");
    skip(word);
    for (const std::string_view known : {"true", "True", "false", "False", "none", "None"}) {
      if (word == known) return constant(lowercase(word));
    }
    return {is_digit(word[0]) ? NodeKind::kNumber : NodeKind::kName, std::string(word)};
  }

  void read_string(std::string& text) {
    const auto take = [&] {
      if (rest_.empty()) error("a string never ends");
      const char c = rest_[0];
      rest_.remove_prefix(1);
      return c;
    };
    const char quote = take();
    for (char c = take(); c != quote; c = take()) {
      if (c != '\\') {
        text += c;
        continue;
      }
      c = take();
      if (const size_t simple = std::string_view("abfnrtv\\'\"").find(c); simple != text.npos) {
        text += "\a\b\f\n\r\t\v\\'\""[simple];
      } else if (const size_t width = std::string_view("xuU").find(c); width != text.npos) {
        const std::string_view digits = rest_.substr(0, size_t{2} << width);
        uint32_t code = 0;
        const char* end = digits.data() + digits.size();
        if (std::from_chars(end - digits.size(), end, code, 16).ptr != end || code >= kStrayByte)
          expected("a character");
        skip(digits);
        append_character(text, code);
      } else if (is_digit(c) || c == 'N') {
        error("octal and named escapes are not supported");
      } else if (c != '\n') {
        text += {'\\', c};
      }
    }
  }

  std::string_view source_, rest_, ended_by_;
  int nesting_ = 0;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("it has {} bytes, and the limit is {}", source.size(), kMaxSourceBytes);
  // An editor's byte order mark survives into tokenizer_config.json and GGUF files, as the template's first character.
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  // Jinja makes every line end in a line feed, but for the last.
  std::string lines;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") lines += source[at] == '\r' ? '\n' : source[at];
  }
  if (lines.ends_with('\n')) lines.pop_back();
  return Parser(lines).block({});
}

}  // namespace hexane::llm::jinja
