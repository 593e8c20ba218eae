#include "cli/commands.h"
#include "compiler/import/checkpoint/open.h"
#include "compiler/import/text_file.h"
#include "runtime/base/error.h"
#include "runtime/package/package.h"
#include "runtime/text/tokenizer.h"

namespace hexane::cli {
namespace {

std::vector<uint8_t> vocabulary_of(const Path& model) {
  if (is_language_model(model)) return open_vocabulary(model, show_progress);
  const Package package(model);
  if (!package.index().language_model) fail("{} is not a language model, so it has no tokenizer", model.string());
  return package.read_blob(package.index().language_model->vocabulary);
}

std::vector<llm::Message> read_messages(const Path& path) {
  const MappedFile file(path);
  // An ordered object copies its members as it grows, which deep nesting would make overflow the stack.
  const auto shallow = [&](int depth, Json::parse_event_t, const Json&) { return depth <= 2; };
  const Json list = within(path.string(), [&] { return Json::parse(file.text(), shallow); });
  std::vector<llm::Message> messages;
  for (const Json& message : list) {
    const auto has = [&](const char* key) { return message.contains(key) && message[key].is_string(); };
    if (!has("role") || !has("content")) break;
    messages.push_back({message["role"].get<std::string>(), message["content"].get<std::string>()});
    if (has("name")) messages.back().name = message["name"].get<std::string>();
    for (auto field = message.begin(); field != message.end(); ++field) {
      const std::string& key = field.key();
      if (field->is_null() || (field->is_string() && (key == "role" || key == "content" || key == "name"))) continue;
      fail("{}: a message's '{}' is not supported; give only its role, content and name, as strings", path.string(),
           printable(key));
    }
  }
  if (!list.is_array() || list.empty() || messages.size() != list.size()) {
    fail(R"({} is not a list of messages, such as [{{"role": "user", "content": "Hello"}}])", path.string());
  }
  return messages;
}

Json describe(const llm::Tokenizer& tokenizer, const std::vector<llm::Token>& tokens) {
  Json pieces = Json::array(), ends = Json::array();
  std::string decoded;
  bool first = true;  // special tokens do not count
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string piece(tokenizer.piece(tokens[i], first));
    first = first && tokenizer.piece(tokens[i], false).empty();
    pieces.push_back(piece);
    decoded += piece;
    if (tokenizer.ends(tokens[i])) ends.push_back(i);
  }
  return {{"tokens", tokens},
          {"pieces", std::move(pieces)},
          {"text", decoded},
          {"start_token", or_null(tokenizer.start_token())},
          {"end_positions", std::move(ends)}};
}

void print_result(const Json& result) {
  if (result.contains("prompt")) print_text(result["prompt"].get<std::string>() + '\n');
  const Json& tokens = result["tokens"];
  for (size_t i = 0; i < tokens.size(); ++i) {
    print("{:>7}  {}", tokens[i].get<int>(), result["pieces"][i].dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  print_line(plural(tokens.size(), "token"));
}

}  // namespace

void tokenize(const TokenizeArguments& arguments, bool json) {
  if (arguments.texts.empty() && arguments.files.empty() && arguments.conversations.empty()) {
    fail(Code::kUsage, "there is nothing to tokenize; give a text, --file or --messages");
  }
  const std::vector<uint8_t> vocabulary = vocabulary_of(arguments.model);
  const llm::Tokenizer tokenizer(vocabulary);

  Json results = Json::array();
  for (const std::string& text : arguments.texts) results.push_back(describe(tokenizer, tokenizer.encode(text)));
  for (const Path& path : arguments.files)
    results.push_back(describe(tokenizer, tokenizer.encode(MappedFile(path).text())));
  for (const Path& path : arguments.conversations) {
    const llm::MarkedText prompt = tokenizer.chat_prompt(read_messages(path), arguments.chat);
    results.push_back(describe(tokenizer, tokenizer.encode(prompt)));
    results.back()["prompt"] = prompt.text;
  }

  if (json) return print_json(results.size() == 1 ? results[0] : results);
  for (const Json& result : results) print_result(result);
}

}  // namespace hexane::cli
