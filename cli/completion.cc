#include "cli/completion.h"

#include <ctime>

#include "runtime/base/error.h"

namespace hexane::cli {
namespace {

using Fields = nlohmann::json;  // not ordered, so that many keys cost no more than they must

// An absent field is null, as the API has it.
const Fields& field(const Fields& object, const char* name) {
  static const Fields absent;
  return object.contains(name) ? object[name] : absent;
}

template <typename T>
std::optional<T> read(const Fields& object, const char* name) {
  const Fields& value = field(object, name);
  if (value.is_null()) return std::nullopt;
  const auto [suits, kind] = std::is_same_v<T, bool>    ? std::pair(value.is_boolean(), "true or false")
                             : std::is_same_v<T, float> ? std::pair(value.is_number(), "a number")
                             : std::is_integral_v<T>    ? std::pair(value.is_number_integer(), "a whole number")
                                                        : std::pair(value.is_string(), "a string");
  if (!suits) fail(Code::kUsage, "'{}' must be {}", name, kind);
  return value.get<T>();
}

llm::Message message_of(const Fields& message) {
  const std::string role = read<std::string>(message, "role").value_or("");
  if (role != "system" && role != "developer" && role != "user" && role != "assistant")
    fail(Code::kUsage, "a message's 'role' must be system, developer, user or assistant");
  llm::Message result{role == "developer" ? "system" : role, ""};
  const Fields& content = field(message, "content");
  if (content.is_string()) return {result.role, content.get<std::string>()};
  if (!content.is_array()) fail(Code::kUsage, "a message's 'content' must be a string, or a list of text parts");
  for (const Fields& part : content) {
    const std::optional<std::string> text = read<std::string>(part, "text");
    if (!text) fail(Code::kUsage, "this model takes only text, and a part of a message has none");
    result.content += *text;
  }
  return result;
}

std::vector<std::string> stops_of(const Fields& stop) {
  constexpr size_t kMost = 16;
  constexpr size_t kLongest = 256;
  std::vector<std::string> stops;
  for (const Fields& each : stop) {  // a string is a list of itself, and null of nothing
    if (!each.is_string() || stop.size() > kMost || stops.emplace_back(each.get<std::string>()).size() > kLongest)
      fail(Code::kUsage, "'stop' must be up to {} strings, of up to {} bytes", kMost, kLongest);
  }
  std::erase(stops, "");
  return stops;
}

// Ignoring one of these would give a reply that is not what was asked for.
void refuse_unsupported(const Fields& request) {
  if (read<int64_t>(request, "n").value_or(1) != 1) fail(Code::kUsage, "'n' must be 1");
  for (const char* name : {"tools", "functions", "logit_bias"}) {
    if (!field(request, name).empty()) fail(Code::kUsage, "'{}' is not supported", name);
  }
  for (const char* name : {"frequency_penalty", "presence_penalty"}) {
    if (read<float>(request, name).value_or(0) != 0) fail(Code::kUsage, "'{}' is not supported; leave it at 0", name);
  }
  if (read<bool>(request, "logprobs").value_or(false)) fail(Code::kUsage, "'logprobs' is not supported");
  if (read<std::string>(field(request, "response_format"), "type").value_or("text") != "text")
    fail(Code::kUsage, "the only 'response_format' is text");
}

llm::SamplingOptions sampling_of(const Fields& request) {
  llm::SamplingOptions sampling{.temperature = read<float>(request, "temperature"),
                                .top_p = read<float>(request, "top_p"),
                                .min_p = read<float>(request, "min_p"),
                                .repetition_penalty = read<float>(request, "repetition_penalty"),
                                .seed = read<uint64_t>(request, "seed")};
  if (const auto top_k = read<int64_t>(request, "top_k")) sampling.top_k = std::clamp<int64_t>(*top_k, -1, INT32_MAX);
  if (sampling.top_p == 0) sampling.top_p = std::numeric_limits<float>::min();  // the API allows it
  return sampling;
}

}  // namespace

Completion::Completion(std::string_view body, std::string model, const llm::Context& context, llm::ChatOptions chat)
    : model_(std::move(model)),
      id_(formatted("chatcmpl-{:08x}{:08x}", std::random_device()(), std::random_device()())),
      created_(std::time(nullptr)) {
  const Fields request = within("the body is not JSON", [&] { return Fields::parse(body); });
  const Fields& listed = field(request, "messages");
  if (!listed.is_array() || listed.empty()) fail(Code::kUsage, "'messages' must be a list of at least one message");
  refuse_unsupported(request);
  sampler_.emplace(context.session().package().index(), sampling_of(request));
  stops_ = stops_of(field(request, "stop"));
  streams_ = read<bool>(request, "stream").value_or(false);
  streams_usage_ = read<bool>(field(request, "stream_options"), "include_usage").value_or(false);
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    const std::optional<int64_t> most = read<int64_t>(request, name);
    if (most && *most < 1) fail(Code::kUsage, "'{}' must be at least 1", name);
    if (most) most_tokens_ = *most;
  }
  if (const auto thinking = read<bool>(field(request, "chat_template_kwargs"), "enable_thinking"))
    chat.thinking = thinking;

  std::vector<llm::Message> messages;
  std::ranges::transform(listed, std::back_inserter(messages), message_of);
  prompt_ = context.tokenizer().encode(context.tokenizer().chat_prompt(messages, chat));
  context.require_room(prompt_.size() + 1, "the chat, with one token of reply,");
}

Json Completion::envelope(Json choices) const {
  return {{"id", id_},
          {"object", streams_ ? "chat.completion.chunk" : "chat.completion"},
          {"created", created_},
          {"model", model_},
          {"choices", std::move(choices)}};
}

Json Completion::chunk(Json delta, const char* finish) const {
  return envelope({{{"index", 0},
                    {streams_ ? "delta" : "message", std::move(delta)},
                    {"finish_reason", finish != nullptr ? Json(finish) : Json()}}});
}

// Moves out of `held` what cannot be the start of a stop. Returns whether it has come to one.
bool Completion::take_settled(std::string& held, std::string& settled) const {
  size_t whole = std::string::npos;
  size_t partial = held.size();
  for (const std::string& stop : stops_) {
    whole = std::min(whole, held.find(stop));
    for (size_t at = 0; at < partial; ++at) {
      if (stop.starts_with(std::string_view(held).substr(at))) partial = at;
    }
  }
  const bool has_stopped = whole != std::string::npos;
  settled += held.substr(0, has_stopped ? whole : partial);
  held.erase(0, has_stopped ? held.size() : partial);
  return has_stopped;
}

void Completion::run(llm::Context& context, const std::function<void(const Json&)>& send,
                     const std::function<bool()>& goes_on) {
  std::string held;
  std::string settled;
  bool has_stopped = false;
  bool has_begun = false;
  // The first chunk settles the status, so it waits until the prompt has been computed.
  const auto flush = [&] {
    if (streams_ && !std::exchange(has_begun, true)) send(chunk({{"role", "assistant"}, {"content", ""}}));
    if (streams_ && !settled.empty()) send(chunk({{"content", std::exchange(settled, "")}}));
  };
  llm::Generation generation{most_tokens_};
  generation.goes_on = [&] { return !has_stopped && goes_on(); };
  generation.emit = [&](llm::Token, const std::string& text) {
    has_stopped = take_settled(held += text, settled);
    flush();
  };
  const llm::Reply reply = llm::generate(context, prompt_, *sampler_, generation);
  settled += held;
  flush();

  const char* const finish = has_stopped || reply.stop == llm::Stop::kEnd ? "stop" : "length";
  if (streams_) send(chunk(Json::object(), finish));
  Json last = streams_ ? envelope(Json::array()) : chunk({{"role", "assistant"}, {"content", settled}}, finish);
  last["usage"] = {{"prompt_tokens", prompt_.size()},
                   {"completion_tokens", reply.tokens.size()},
                   {"total_tokens", prompt_.size() + reply.tokens.size()},
                   {"prompt_tokens_details", {{"cached_tokens", reply.cached_tokens}}}};
  if (!streams_ || streams_usage_) send(last);
}

}  // namespace hexane::cli
