// As much of Jinja as chat templates use, set up as `transformers` sets it up. docs/tokenizer.md lists it.
#pragma once

#include "runtime/text/tokenizer.h"

namespace hexane::llm {

struct TemplateVariable {
  std::string_view name;
  std::string_view value;
};

// The source may be hostile, so its nesting, its steps and its memory are bounded. Messages are only ever data, and
// what it writes of them is marked as untrusted.
MarkedText render_chat(std::string_view source, std::span<const TemplateVariable> variables,
                       std::span<const Message> messages, const ChatOptions& options);

}  // namespace hexane::llm
