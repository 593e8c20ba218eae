#include "runtime/text/template.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/text/template_parser.h"
#include "runtime/text/template_values.h"

namespace hexane::llm {
namespace jinja {
namespace {

constexpr uint64_t kBudget = uint64_t{64} << 20;
constexpr uint64_t kBudgetPerByte = 256;  // of the messages
constexpr uint64_t kStepCost = 16;
constexpr int kMaxDepth = 256;

struct Scope {
  Scope* outer = nullptr;
  Items variables = {};  // name, value, name, value...
};

enum class Flow { kOn, kBreak, kContinue };

class Renderer {
 public:
  explicit Renderer(Values& values) : values_(values) {}

  void define(std::string_view name, const Value& value) { values_.assign(globals_.variables, borrowed(name), value); }

  MarkedText render(const Node& block) {
    MarkedText out;
    run(block, globals_, out);
    return out;
  }

 private:
  struct DepthGuard {
    explicit DepthGuard(Renderer& renderer) : depth(renderer.depth_) {
      renderer.values_.spend(kStepCost);
      if (++depth > kMaxDepth) fail("its macros are nested too deeply");
    }
    ~DepthGuard() { --depth; }
    int& depth;
  };

  Flow run(const Node& node, Scope& scope, MarkedText& out) {
    const DepthGuard guard(*this);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case NodeKind::kBlock:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement, scope, out); flow != Flow::kOn) return flow;
        }
        break;
      case NodeKind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i], scope).is_true()) return run(parts[i + 1], scope, out);
        }
        break;
      case NodeKind::kFor:
        return loop(node, scope, out);
      case NodeKind::kSet:
        bind(parts[0], evaluate(parts[1], scope), scope);
        break;
      case NodeKind::kMacro:
        if (&scope != &globals_) fail("the macro '{}' is inside a loop or macro, which is not supported", node.text);
        define(node.text, {.kind = Kind::kMacro, .macro = &node});
        break;
      case NodeKind::kBreak:
        return Flow::kBreak;
      case NodeKind::kContinue:
        return Flow::kContinue;
      default:
        values_.append(out, values_.printed(evaluate(parts[0], scope)));
    }
    return Flow::kOn;
  }

  // Each pass has a scope of its own, so what it sets is gone by the next.
  Flow loop(const Node& node, Scope& scope, MarkedText& out) {
    const std::vector<Node>& parts = node.children;
    Items items;
    for (const Value& item : values_.elements(evaluate(parts[1], scope))) {
      Scope inner{&scope};
      bind(parts[0], item, inner);
      if (evaluate(parts[2], inner).is_true()) items.push_back(item);
    }
    if (items.empty()) {
      Scope inner{&scope};
      return run(parts[4], inner, out);
    }
    const Value state = values_.collection(Kind::kNamespace, {});
    const auto set = [&](std::string_view name, const Value& value) {
      values_.assign(*state.items, borrowed(name), value);
    };
    for (int64_t i = 0, size = std::ssize(items); i < size; ++i) {
      set("index0", integer(i));
      set("index", integer(i + 1));
      set("first", boolean(i == 0));
      set("last", boolean(i == size - 1));
      set("length", integer(size));
      set("revindex0", integer(size - i - 1));
      set("revindex", integer(size - i));
      set("previtem", i > 0 ? items[i - 1] : Value{});
      set("nextitem", i < size - 1 ? items[i + 1] : Value{});
      Scope inner{&scope, {borrowed("loop"), state}};
      bind(parts[0], items[i], inner);
      if (run(parts[3], inner, out) == Flow::kBreak) break;
    }
    return Flow::kOn;
  }

  void bind(const Node& target, const Value& value, Scope& scope) {
    const std::vector<Node>& parts = target.children;
    if (target.kind == NodeKind::kName) return values_.assign(scope.variables, borrowed(target.text), value);
    if (target.kind == NodeKind::kItem) {
      const Value object = evaluate(parts[0], scope);
      if (object.kind != Kind::kNamespace) fail("'{}' is not a namespace, so it cannot be changed", parts[0].text);
      return values_.assign(*object.items, borrowed(parts[1].text), value);
    }
    const Items& items = values_.elements(value);
    if (items.size() != parts.size()) fail("{} cannot go into {} names", plural(items.size(), "value"), parts.size());
    for (size_t i = 0; i < parts.size(); ++i) bind(parts[i], items[i], scope);
  }

  Value look_up(std::string_view name, Scope& scope) {
    for (Scope* at = &scope; at != nullptr; at = at->outer) {
      if (const Value* found = values_.find(at->variables, borrowed(name))) return *found;
    }
    return {};
  }

  Arguments arguments(std::span<const Node> nodes, Scope& scope) {
    Arguments result;
    for (const Node& node : nodes) {
      if (node.kind == NodeKind::kKeyword) {
        values_.assign(result.named, borrowed(node.text), evaluate(node.children[0], scope));
      } else {
        result.positional.push_back(evaluate(node, scope));
      }
    }
    return result;
  }

  Value call(const Node& node, Scope& scope) {
    Arguments given = arguments(node.children, scope);
    const Node* macro = look_up(node.text, scope).macro;
    if (macro == nullptr) return values_.function(node.text, given);
    Scope inner{&globals_};
    for (size_t i = 1; i < macro->children.size(); ++i) {
      const Node& parameter = macro->children[i];
      const Value name = borrowed(parameter.text);
      const Value* value = i <= given.positional.size() ? &given.positional[i - 1] : values_.find(given.named, name);
      values_.assign(inner.variables, name, value != nullptr ? *value : evaluate(parameter.children[0], inner));
    }
    return evaluate(macro->children[0], inner);
  }

  Value apply(const Node& node, Scope& scope) {
    const Value value = evaluate(node.children[0], scope);
    const Arguments given = arguments(std::span(node.children).subspan(1), scope);
    if (node.kind == NodeKind::kMethod) return values_.method(node.text, value, given);
    if (node.kind == NodeKind::kFilter) return values_.filter(node.text, value, given);
    return boolean(values_.test(node.text, value, given.get(0)));
  }

  Value captured(const Node& block, Scope& scope) {
    Scope inner{&scope};
    MarkedText out;
    run(block, inner, out);
    return values_.string(std::move(out));
  }

  // Evaluates the kinds of node that need the values of all their children.
  Value combine(const Node& node, Scope& scope) {
    Items parts = arguments(node.children, scope).positional;
    if (node.kind == NodeKind::kItem) return values_.item(parts[0], parts[1]);
    if (node.kind == NodeKind::kSlice) return values_.slice(parts[0], parts[1], parts[2], parts[3]);
    if (node.kind == NodeKind::kNot) return boolean(!parts[0].is_true());
    if (node.kind == NodeKind::kList) return values_.collection(Kind::kList, std::move(parts));
    const Value dict = values_.collection(Kind::kDict, {});
    for (size_t i = 0; i < parts.size(); i += 2) values_.assign(*dict.items, parts[i], parts[i + 1]);
    return dict;
  }

  Value evaluate(const Node& node, Scope& scope) {
    const DepthGuard guard(*this);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case NodeKind::kBlock:
        return captured(node, scope);
      case NodeKind::kString:
        return borrowed(node.text);
      case NodeKind::kNumber:
        values_.spend(node.text.size());
        if (node.text.find('.') != std::string::npos) return parse_float(node.text);
        if (const auto number = whole_number<int64_t>(node.text)) return integer(*number);
        fail("{} is not a 64-bit decimal integer", node.text);
      case NodeKind::kConstant:
        return node.text.empty() ? Value{} : node.text == "none" ? Value{Kind::kNone} : boolean(node.text == "true");
      case NodeKind::kName:
        return look_up(node.text, scope);
      case NodeKind::kChoice:
        return evaluate(parts[evaluate(parts[1], scope).is_true() ? 0 : 2], scope);
      case NodeKind::kOperator: {
        const Value left = evaluate(parts[0], scope);
        if (node.text != "and" && node.text != "or") return values_.operate(node.text, left, evaluate(parts[1], scope));
        return left.is_true() == (node.text == "or") ? left : evaluate(parts[1], scope);
      }
      case NodeKind::kCall:
        return call(node, scope);
      case NodeKind::kMethod:
      case NodeKind::kFilter:
      case NodeKind::kTest:
        return apply(node, scope);
      default:
        return combine(node, scope);
    }
  }

  Values& values_;
  Scope globals_;
  int depth_ = 0;
};

Value message_value(const Message& message, Values& values) {
  // Some templates build a special token around the role, as in '<|' + role + '|>', so the usual roles are trusted.
  constexpr std::array kUsualRoles{"system", "developer", "user", "assistant", "tool"};
  const auto untrusted = [&](std::string_view text) { return values.string({text, MarkedText::kUntrusted}); };
  const bool is_usual = std::ranges::any_of(kUsualRoles, [&](const char* role) { return message.role == role; });
  Items fields{borrowed("role"), is_usual ? borrowed(message.role) : untrusted(message.role), borrowed("content"),
               untrusted(message.content)};
  if (message.name) values.assign(fields, borrowed("name"), untrusted(*message.name));
  return values.collection(Kind::kDict, std::move(fields));
}

}  // namespace
}  // namespace jinja

MarkedText render_chat(std::string_view source, std::span<const TemplateVariable> variables,
                       std::span<const Message> messages, const ChatOptions& options, const Capitals* capitals) {
  using namespace jinja;
  const Node block = parse(source);

  uint64_t budget = kBudget;
  for (const Message& message : messages) budget += kBudgetPerByte * (sizeof(message) + message.content.size());
  Values values(budget, capitals);
  Items list;
  for (const Message& message : messages) list.push_back(message_value(message, values));

  Renderer renderer(values);
  for (const TemplateVariable& variable : variables) renderer.define(variable.name, borrowed(variable.value));
  renderer.define("messages", values.collection(Kind::kList, std::move(list)));
  renderer.define("add_generation_prompt", boolean(true));
  if (options.thinking) renderer.define("enable_thinking", boolean(*options.thinking));
  for (const char* name : {"tools", "documents"}) renderer.define(name, {Kind::kNone});
  // Templates ask whether these are defined.
  for (const char* name : {"raise_exception", "strftime_now"}) renderer.define(name, {Kind::kMacro});
  return renderer.render(block);
}

}  // namespace hexane::llm
