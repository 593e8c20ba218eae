// The pre-tokenizers that GGUF files name. A file does not hold the rules that split text, only llama.cpp's name for
// them.
#pragma once

#include <string>
#include <vector>

namespace hexane {

constexpr const char* kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct PreTokenizer {
  std::vector<std::string> names;  // the values of tokenizer.ggml.pre
  std::vector<std::string> patterns;
  bool whole_words = false;
  bool nfc = false;
  bool starts = false;  // with a BOS token, where the file does not say
};

// Fails if there is none of that name.
PreTokenizer find_pre_tokenizer(const std::string& name);

}  // namespace hexane
