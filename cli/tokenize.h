#pragma once

#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace hexane::cli {

struct TokenizeArguments {
  Path model;
  std::vector<std::string> texts;
  std::vector<Path> files;
  std::vector<Path> conversations;
  llm::ChatOptions chat;  // on, off or empty
};

void tokenize(const TokenizeArguments& arguments, bool json);

}  // namespace hexane::cli
