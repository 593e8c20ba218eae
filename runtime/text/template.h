// As much of Jinja as chat templates use, set up as `transformers` sets it up. docs/tokenizer.md lists it.
#pragma once

#include "runtime/text/tokenizer.h"
#include "runtime/text/vocabulary_generated.h"

namespace hexane::llm {

using Capitals = flatbuffers::Vector<const stored::Capital*>;

struct TemplateVariable {
  std::string_view name;
  std::string_view value;
};

// The source may be hostile, so its nesting, its steps and its memory are bounded. Messages are only ever data, and
// what it writes of them is marked as untrusted. Without `capitals`, it can lower only ASCII.
MarkedText render_chat(std::string_view source, std::span<const TemplateVariable> variables,
                       std::span<const Message> messages, const ChatOptions& options,
                       const Capitals* capitals = nullptr);

}  // namespace hexane::llm
