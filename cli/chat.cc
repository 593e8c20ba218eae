#include <unistd.h>

#include <csignal>
#include <iostream>

#include "cli/commands.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/text/generate.h"

namespace hexane::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;
struct sigaction usual_action{};

// While this object lives, Ctrl-C only sets `interrupted`. A second Ctrl-C ends the program as usual.
class Interruptible {
 public:
  Interruptible() {
    interrupted = 0;
    struct sigaction action{};
    action.sa_handler = [](int) {
      interrupted = 1;
      sigaction(SIGINT, &usual_action, nullptr);
    };
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &usual_action);
  }
  Interruptible(const Interruptible&) = delete;
  ~Interruptible() { sigaction(SIGINT, &usual_action, nullptr); }
};

class Conversation {
 public:
  Conversation(const ChatArguments& arguments, bool json)
      : arguments_(arguments), json_(json), session_(device::open_session(arguments.package, arguments.device)) {
    if (!arguments.raw && !context_.tokenizer().has_chat_format())
      fail(Code::kUsage, "the model has no chat format; --raw has it continue a text");
    if (arguments.raw && arguments.system) fail(Code::kUsage, "--raw has no chat format, and so no --system");
    if (arguments.system) messages_.push_back({"system", *arguments.system});
  }

  // Answers the user's message. Returns whether the context has room for another turn.
  bool turn(const std::string& said) {
    messages_.push_back({"user", said});
    const std::vector<llm::Token> prompt = arguments_.raw
                                               ? context_.encode_plain(join(messages_, "", &llm::Message::content))
                                               : context_.tokenizer().encode_chat(messages_, arguments_.chat);
    if (!turns_.empty() && prompt.size() >= context_.capacity()) {
      record(prompt, {.stop = llm::Stop::kFull});
      return say_full();
    }
    if (turns_.empty()) report_placement(session_, 0);
    const Interruptible interruptible;
    llm::Generation generation{arguments_.max_tokens.value_or(SIZE_MAX), arguments_.rate, !arguments_.raw};
    if (!json_) generation.emit = [](llm::Token, const std::string& text) { print_text(text); };
    generation.keep_going = [] { return interrupted == 0; };
    const llm::Reply reply = llm::generate(context_, prompt, sampler_, generation);

    if (!json_) print_text("\n");
    messages_.push_back({"assistant", reply.text});
    record(prompt, reply);
    if (reply.stop == llm::Stop::kCancelled) log::note("stopped by Ctrl-C");
    return reply.stop != llm::Stop::kFull || say_full();
  }

  void print_result() const {
    if (turns_.empty()) fail(Code::kUsage, "no prompt was given; use --prompt, or write a line for each turn to stdin");
    Json result = turns_.back();
    result.update({{"device", name_of(session_.device())}, {"soc", session_.device().soc.name}, {"turns", turns_}});
    print_json(result);
  }

 private:
  void record(const std::vector<llm::Token>& prompt, const llm::Reply& reply) {
    turns_.push_back({{"text", reply.text},
                      {"prompt_tokens", prompt},
                      {"tokens", reply.tokens},
                      {"stop", llm::name_of(reply.stop)},
                      {"cached_tokens", reply.cached_tokens},
                      {"steps", reply.steps}});
  }

  bool say_full() const {
    log::note("the context of {} tokens is full, so the chat ends here; for more, compile with a larger --max-seq-len",
              context_.capacity());
    return false;
  }

  const ChatArguments& arguments_;
  const bool json_;
  Session session_;
  llm::Context context_{session_, arguments_.whole_head};
  llm::Sampler sampler_{session_.package().index(), arguments_.sampling};
  std::vector<llm::Message> messages_;
  Json turns_ = Json::array();
};

std::optional<std::string> next_line() {
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0) std::fputs("> ", stderr);
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) return line;
  }
}

}  // namespace

void chat(const ChatArguments& arguments, bool json) {
  Conversation conversation(arguments, json);
  if (arguments.prompt) {
    conversation.turn(*arguments.prompt);
  } else if (arguments.raw && isatty(STDIN_FILENO) == 0) {
    conversation.turn({std::istreambuf_iterator(std::cin), {}});
  } else {
    std::optional<std::string> line = next_line();
    while (line && conversation.turn(*line)) line = next_line();
  }
  if (json) conversation.print_result();
}

}  // namespace hexane::cli
