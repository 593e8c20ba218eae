// One request of OpenAI's chat-completions API, and its reply.
#pragma once

#include "app/report.h"
#include "runtime/text/generate.h"

namespace hexane::cli {

class Completion {
 public:
  // Fails if the request is malformed, asks for an unsupported feature, or does not fit the context. This reads only
  // the context's package, tokenizer and size, so it is safe while another reply is being generated.
  Completion(std::string_view body, std::string model, const llm::Context& context, llm::ChatOptions chat);

  bool streams() const { return streams_; }

  // Gives `send` the chunks of a stream, or else the one reply.
  void run(llm::Context& context, const std::function<void(const Json&)>& send,
           const std::function<bool()>& keep_going);

 private:
  Json envelope(Json choices) const;
  Json chunk(Json delta, const char* finish = nullptr) const;
  bool take_settled(std::string& pending, std::string& settled) const;

  std::string model_;
  std::string id_;
  int64_t created_;
  std::vector<llm::Token> prompt_;
  std::optional<llm::Sampler> sampler_;
  size_t max_tokens_ = SIZE_MAX;
  std::vector<std::string> stops_;
  bool streams_ = false;
  bool streams_usage_ = false;
};

}  // namespace hexane::cli
