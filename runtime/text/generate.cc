#include "runtime/text/generate.h"

#include <bit>
#include <thread>

#include "runtime/base/error.h"
#include "runtime/base/utf8.h"

namespace hexane::llm {
namespace {

// Drafts tokens for speculative decoding by prompt lookup: appends what followed the latest of the longest earlier
// matches of the text's end. One token is too weak a match to pay.
void draft(std::span<const Token> text, size_t count, std::vector<Token>& drafts) {
  constexpr size_t kMinNgram = 2;
  constexpr size_t kMaxNgram = 4;
  size_t longest = kMinNgram - 1;
  size_t after = text.size();
  for (size_t end = text.size() - 1; count > 0 && end > 0 && longest < kMaxNgram; --end) {
    size_t length = 0;
    while (length < std::min(end, kMaxNgram) && text[end - 1 - length] == text[text.size() - 1 - length]) ++length;
    if (length > longest) std::tie(longest, after) = std::pair(length, end);
  }
  // A match near the end is a loop, which goes on into the draft itself.
  for (size_t i = 0; after < text.size() && i < count; ++i) drafts.push_back(text[after + i % (text.size() - after)]);
}

// The length of the text without any incomplete UTF-8 character at its end.
size_t whole_characters(std::string_view text) {
  for (size_t back = 1; back <= std::min<size_t>(text.size(), 3); ++back) {
    const auto needed = static_cast<size_t>(std::countl_one(static_cast<uint8_t>(text[text.size() - back])));
    if (needed != 1) return needed > back ? text.size() - back : text.size();
  }
  return text.size();
}

// Replaces invalid bytes with U+FFFD, since a model can write any.
void make_utf8(std::string_view bytes, std::string& text) {
  constexpr char32_t kReplacement = 0xfffd;
  text.clear();
  for (; !bytes.empty(); bytes.remove_prefix(first_character(bytes).size)) {
    const char32_t code = first_character(bytes).code;
    append_character(text, code < kStrayByte ? code : kReplacement);
  }
}

}  // namespace

const char* name_of(Stop stop) { return std::array{"end", "limit", "full", "cancelled"}.at(static_cast<size_t>(stop)); }

Generator::Generator(Context& context, std::span<const Token> prompt, Sampler& sampler, const Generation& generation)
    : context_(context), sampler_(sampler), generation_(generation), text_(prompt.begin(), prompt.end()) {
  if (prompt.empty()) fail(Code::kUsage, "the prompt is empty, and this model has no token to start from");
  if (!(generation.tokens_per_second >= 0))
    fail(Code::kUsage, "the rate must be 0, for no limit, or more tokens a second, not {}",
         generation.tokens_per_second);
  context.require_room(prompt.size() + 1, "the prompt, with one token of reply,");
  if (generation.max_tokens == 0) stop_ = Stop::kLimit;

  // So that a step allocates nothing, unless tokens are far longer than usual.
  constexpr size_t kUsualBytes = 16;
  constexpr size_t kLongestBytes = 1024;
  for (std::vector<Token>* tokens : {&text_, &drafted_, &reply_.tokens}) tokens->reserve(context.capacity());
  for (std::string* text : {&pending_, &completed_}) text->reserve(kLongestBytes);
  reply_.text.reserve(context.capacity() * kUsualBytes);
}

bool Generator::advance() {
  if (!stop_ && reply_.tokens.empty()) {
    const size_t prompt_size = text_.size();
    const size_t computed = step(0);
    if (!reply_.tokens.empty()) reply_.cached_tokens = prompt_size - computed;
  } else if (!stop_) {
    const size_t left = std::min(context_.capacity() - text_.size(), generation_.max_tokens - reply_.tokens.size());
    step(std::min(context_.draft_tokens(text_), left - 1));
    ++reply_.steps;
  }
  if (!stop_ && (reply_.tokens.empty() || !generation_.keep_going())) stop_ = Stop::kCancelled;
  reply_.stop = stop_.value_or(Stop::kCancelled);
  return !stop_;
}

// Verifies the draft: the logits after a draft token are used only if sampling chose it and every one before it.
size_t Generator::step(size_t max_drafts) {
  drafted_ = text_;
  draft(text_, max_drafts, drafted_);
  const auto visit = [this](size_t position, std::span<const float> logits) {
    if (!stop_ && position + 1 == text_.size() && text_.back() == drafted_[position])
      accept(sampler_.sample(logits, text_));
  };
  return context_.evaluate(drafted_, {.logits = drafted_.size() - text_.size() + 1,
                                      .visit = visit,
                                      .keep_going = std::cref(generation_.keep_going),
                                      .top_logits = !needs_tail(sampler_.sampling())});
}

void Generator::accept(Token token) {
  if (!wait_for_rate_limit()) {
    stop_ = Stop::kCancelled;
    return;
  }
  const bool ends = context_.tokenizer().ends(token);
  if (!ends) pending_ += context_.tokenizer().piece(token, generation_.starts_text && reply_.tokens.empty());
  text_.push_back(token);
  reply_.tokens.push_back(token);
  if (text_.size() == context_.capacity()) stop_ = Stop::kFull;
  if (reply_.tokens.size() == generation_.max_tokens) stop_ = Stop::kLimit;
  if (ends) stop_ = Stop::kEnd;

  const size_t whole = whole_characters(pending_);
  make_utf8(std::string_view(pending_).substr(0, whole), completed_);
  pending_.erase(0, whole);
  reply_.text += completed_;
  generation_.emit(token, completed_);
}

bool Generator::wait_for_rate_limit() {
  constexpr std::chrono::milliseconds kPollInterval(20);
  while (generation_.tokens_per_second > 0 && !reply_.tokens.empty() && generation_.keep_going()) {
    const auto left = std::chrono::duration<double>(1 / generation_.tokens_per_second) - (Clock::now() - last_);
    if (left.count() <= 0) break;
    std::this_thread::sleep_for(std::min<std::chrono::duration<double>>(left, kPollInterval));
  }
  last_ = Clock::now();
  return generation_.keep_going();
}

Reply generate(Context& context, std::span<const Token> prompt, Sampler& sampler, const Generation& generation) {
  Generator generator(context, prompt, sampler, generation);
  while (generator.advance()) {
  }
  return generator.reply();
}

}  // namespace hexane::llm
