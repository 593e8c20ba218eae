#include "cli/completion.h"

#include <ctime>

#include "compiler/import/text_file.h"
#include "runtime/base/error.h"

namespace hexane::cli {
namespace {

using Fields = nlohmann::json;  // not ordered_json, whose lookups are linear in the number of keys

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

// Fails for a field that is not among those `known`, unless it has one of its `neutral` values, which ask for nothing.
// Ignoring such a field could give a reply other than the one that was asked for.
void check_fields(const Fields& object, std::string_view owner, std::initializer_list<std::string_view> known,
                  const Fields& neutral = {}) {
  if (object.is_null()) return;
  if (!object.is_object()) fail(Code::kUsage, "{} must be an object, and is of type {}", owner, object.type_name());
  for (auto given = object.begin(); given != object.end(); ++given) {
    if (given->is_null() || std::ranges::count(known, given.key()) != 0) continue;
    const Fields& allowed = field(neutral, given.key().c_str());
    if (std::find(allowed.begin(), allowed.end(), *given) != allowed.end()) continue;
    fail(Code::kUsage, "'{}' of {} is not supported{}; leave it out", printable(given.key()), owner,
         allowed.empty() ? "" : " except as " + join(allowed, " or ", [](const Fields& one) { return one.dump(); }));
  }
}

void check_request(const Fields& request) {
  // OpenAI's, then those of llama.cpp's and vLLM's servers.
  static const Fields neutral = Fields::parse(R"({
    "n": [1], "frequency_penalty": [0], "presence_penalty": [0], "logit_bias": [{}, []], "logprobs": [false],
    "top_logprobs": [0], "tools": [[]], "tool_choice": ["none", "auto"], "functions": [[]],
    "function_call": ["none", "auto"], "response_format": [{"type": "text"}, {}], "modalities": [["text"]],
    "verbosity": ["medium"],
    "grammar": [""], "typical_p": [1], "mirostat": [0], "xtc_probability": [0], "dry_multiplier": [0],
    "dynatemp_range": [0], "timings_per_token": [false],
    "n_probs": [0], "ignore_eos": [false], "best_of": [1], "skip_special_tokens": [true],
    "min_tokens": [0], "echo": [false], "add_generation_prompt": [true], "continue_final_message": [false]})");
  check_fields(
      request, "the request",
      {// These are obeyed,
       "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n_predict", "stop", "seed",
       "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "repeat_penalty", "chat_template_kwargs",
       // and these do not change a reply.
       "model", "user", "safety_identifier", "metadata", "store", "service_tier", "prompt_cache_key",
       "prompt_cache_options", "prompt_cache_retention", "prediction", "parallel_tool_calls", "cache_prompt",
       "keep_alive", "mirostat_tau", "mirostat_eta"},
      neutral);
  check_fields(field(request, "stream_options"), "'stream_options'", {"include_usage", "include_obfuscation"},
               {{"continuous_usage_stats", Fields::array({false})}});
  check_fields(field(request, "chat_template_kwargs"), "'chat_template_kwargs'", {"enable_thinking"});
}

std::string part_text(const Fields& part) {
  const std::optional<std::string> text = read<std::string>(part, "text");
  if (!text || read<std::string>(part, "type").value_or("text") != "text")
    fail(Code::kUsage, "this model takes only text, and a part of a message is something else");
  check_fields(part, "a message's part", {"type", "text", "cache_control", "prompt_cache_breakpoint"});
  return *text;
}

llm::Message message_of(const Fields& message) {
  const std::string role = read<std::string>(message, "role").value_or("");
  if (role != "system" && role != "developer" && role != "user" && role != "assistant")
    fail(Code::kUsage, "a message's 'role' must be system, developer, user or assistant");
  // A client may send back an earlier reply as its library holds it.
  static const Fields neutral = Fields::parse(R"({"tool_calls": [[]], "refusal": [""], "reasoning_content": [""]})");
  check_fields(message, "a message",
               {"role", "content", "name", "id", "annotations", "cache_control", "provider_specific_fields"}, neutral);
  const Fields& content = field(message, "content");
  if (!content.is_string() && !content.is_array())
    fail(Code::kUsage, "a message's 'content' must be a string, or a list of text parts");
  return {role == "developer" ? "system" : role,
          content.is_string() ? content.get<std::string>() : join(content, "\n", part_text),
          read<std::string>(message, "name")};
}

std::vector<std::string> stops_of(const Fields& stop) {
  constexpr size_t kMaxStops = 16;
  constexpr size_t kMaxStopBytes = 256;
  std::vector<std::string> stops;
  for (const Fields& each : stop) {  // a string is a list of itself, and null of nothing
    if (!each.is_string() || stop.size() > kMaxStops ||
        stops.emplace_back(each.get<std::string>()).size() > kMaxStopBytes)
      fail(Code::kUsage, "'stop' must be up to {} strings, of up to {} bytes", kMaxStops, kMaxStopBytes);
  }
  std::erase(stops, "");
  return stops;
}

size_t max_tokens_of(const Fields& request) {
  size_t least = SIZE_MAX;
  for (const char* name : {"max_tokens", "max_completion_tokens", "n_predict"}) {
    const std::optional<int64_t> limit = read<int64_t>(request, name);
    if (!limit || (limit == -1 && name == std::string_view("n_predict"))) continue;  // llama.cpp's "no limit"
    if (*limit < 1) fail(Code::kUsage, "'{}' must be at least 1, not {}", name, *limit);
    least = std::min<size_t>(least, *limit);
  }
  return least;
}

llm::SamplingOptions sampling_of(const Fields& request) {
  llm::SamplingOptions sampling{.temperature = read<float>(request, "temperature"),
                                .top_p = read<float>(request, "top_p"),
                                .min_p = read<float>(request, "min_p"),
                                .repetition_penalty = read<float>(request, "repetition_penalty"),
                                .seed = read<uint64_t>(request, "seed")};
  if (const auto top_k = read<int64_t>(request, "top_k"))  // -1 is vLLM's "no limit"
    sampling.top_k = top_k == -1 ? 0 : std::clamp<int64_t>(*top_k, INT32_MIN, INT32_MAX);
  if (sampling.top_p == 0) sampling.top_p = std::numeric_limits<float>::min();  // the API allows it
  if (const auto penalty = read<float>(request, "repeat_penalty")) {
    if (sampling.repetition_penalty.value_or(*penalty) != *penalty)
      fail(Code::kUsage, "'repeat_penalty' and 'repetition_penalty' are one setting, but differ; give only one");
    sampling.repetition_penalty = penalty;
  }
  return sampling;
}

// Cuts the prefix cache back to the whole messages that it shares with the prompt. It may hold another client's chat:
// if part of a message were reused, the count or the time saved would tell a right guess at its next token from a
// wrong one. A special token marks a message's end, since no client can write one.
void keep_whole_messages(llm::Context& context, std::span<const llm::Token> prompt) {
  const llm::Tokenizer& tokenizer = context.tokenizer();
  const auto ends_message = [&](llm::Token token) {
    return tokenizer.ends(token) && tokenizer.piece(token, false).empty();
  };
  size_t kept = context.cached(prompt);
  while (kept > 0 && !ends_message(prompt[kept - 1])) --kept;
  context.forget(kept);
}

}  // namespace

Completion::Completion(std::string_view body, std::string model, const llm::Context& context, llm::ChatOptions chat)
    : model_(std::move(model)),
      id_(formatted("chatcmpl-{:08x}{:08x}", std::random_device()(), std::random_device()())),
      created_(std::time(nullptr)) {
  const Fields request = within("the body is not JSON", [&] { return Fields::parse(body); });
  const Fields& listed = field(request, "messages");
  if (!listed.is_array() || listed.empty()) fail(Code::kUsage, "'messages' must be a list of at least one message");
  check_request(request);
  sampler_.emplace(context.session().package().index(), sampling_of(request));
  max_tokens_ = max_tokens_of(request);
  stops_ = stops_of(field(request, "stop"));
  streams_ = read<bool>(request, "stream").value_or(false);
  streams_usage_ = read<bool>(field(request, "stream_options"), "include_usage").value_or(false);
  if (const auto thinking = read<bool>(field(request, "chat_template_kwargs"), "enable_thinking"))
    chat.thinking = thinking;

  prompt_ = context.tokenizer().encode_chat(map_to_vector(listed, message_of), chat);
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

// Moves the text that cannot start a stop sequence from `pending` to `settled`. Returns whether one has matched.
bool Completion::take_settled(std::string& pending, std::string& settled) const {
  size_t whole = std::string::npos;
  size_t partial = pending.size();
  for (const std::string& stop : stops_) {
    whole = std::min(whole, pending.find(stop));
    for (size_t at = 0; at < partial; ++at) {
      if (stop.starts_with(std::string_view(pending).substr(at))) partial = at;
    }
  }
  const bool has_stopped = whole != std::string::npos;
  settled += pending.substr(0, has_stopped ? whole : partial);
  pending.erase(0, has_stopped ? pending.size() : partial);
  return has_stopped;
}

void Completion::run(llm::Context& context, const std::function<void(const Json&)>& send,
                     const std::function<bool()>& keep_going) {
  std::string pending;
  std::string settled;
  bool has_stopped = false;
  bool has_begun = false;
  // Sending the first chunk fixes the HTTP status, so it waits until prefill has succeeded.
  const auto flush = [&] {
    if (streams_ && !std::exchange(has_begun, true)) send(chunk({{"role", "assistant"}, {"content", ""}}));
    if (streams_ && !settled.empty()) send(chunk({{"content", std::exchange(settled, "")}}));
  };
  llm::Generation generation{max_tokens_};
  generation.keep_going = [&] { return !has_stopped && keep_going(); };
  generation.emit = [&](llm::Token, const std::string& text) {
    has_stopped = take_settled(pending += text, settled);
    flush();
  };
  keep_whole_messages(context, prompt_);
  const llm::Reply reply = llm::generate(context, prompt_, *sampler_, generation);
  settled += pending;
  flush();
  if (reply.stop == llm::Stop::kEnd) {
    // The end token goes into the prefix cache too, so that the chat's next turn finds the reply as a whole message.
    context.evaluate(concatenated(prompt_, reply.tokens), {.logits = 0});
  }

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
