#include "compiler/import/checkpoint/vocabulary_patterns.h"

#include <algorithm>

#include "compiler/import/text_file.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// DeepSeek LLM's letters: most of those that have a case.
constexpr const char* kCasedLetters =
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376"
    "\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f"
    "\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77"
    "\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d"
    "\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    "\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    "\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2"
    "\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943";

std::vector<PreTokenizer> pre_tokenizers() {
  const std::string digit = R"(\p{N})", three_digits = R"(\p{N}{1,3})";
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  // As GPT-4 splits text.
  const auto words = [&](const std::string& letters, const std::string& digits) {
    return contraction + "|" + lead + "[" + letters + "]+|" + digits + R"(| ?[^\s)" + letters + R"(\p{N}]+[\r\n]*)" +
           spaces;
  };
  // As GPT-4o does: a capital after a small letter starts a word.
  const auto cased_words = [&](const std::string& ending, const std::string& digits) {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" + ending + "|" + digits +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  const std::string gpt4 = words(R"(\p{L})", three_digits), qwen2 = words(R"(\p{L})", digit);
  const std::string deepseek_scripts = "[\u0800-\u9fa5\uac00-\ud7ff]+";

  // clang-format off
  return {
      {.names = {"gpt-2", "phi-2", "mpt", "olmo", "jais", "exaone4", "gigachat", "mellum", "trillion", "granite-docling"},
       .patterns = {kGpt2Words}},
      {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
       .patterns = {digit, kGpt2Words}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "lfm2", "falcon3", "falcon-h1", "midm-2.0"},
       .patterns = {gpt4}, .whole_words = true, .starts = true},
      // SmolLM3's is smaug-bpe. Its tokenizer.json takes whole words, though llama.cpp merges them.
      {.names = {"smaug-bpe", "glm4"}, .patterns = {gpt4}, .whole_words = true},
      {.names = {"dbrx", "chatglm-bpe"}, .patterns = {gpt4}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {qwen2}, .nfc = true},
      {.names = {"stablelm2", "hunyuan", "megrez", "grok-2"}, .patterns = {qwen2}},
      {.names = {"qwen35"}, .patterns = {words(R"(\p{L}\p{M})", digit)}},
      {.names = {"tekken", "pixtral"}, .patterns = {cased_words("", digit)}, .whole_words = true, .starts = true},
      {.names = {"gpt-4o", "llama4", "minimax-m2"}, .patterns = {cased_words(contraction + "?", three_digits)}},
      {.names = {"falcon"}, .patterns = {R"([\p{P}$+<=>^~|`]+)", kGpt2Words, "[0-9]{3}"}},
      {.names = {"deepseek-coder"}, .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", deepseek_scripts, digit}},
      {.names = {"deepseek-llm"},
       .patterns = {R"([\r\n])", formatted(R"(\s?[{}]+)", kCasedLetters),
                    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+", R"(\s+(?!\s|\S))",
                    deepseek_scripts, R"(\p{N}+)"}},
      {.names = {"deepseek-v3", "hunyuan-dense"},
       .patterns = {three_digits, "[\u4e00-\u9fa5\u3040-\u30ff]+",
                    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" + spaces}},
  };
  // clang-format on
}

}  // namespace

PreTokenizer find_pre_tokenizer(const std::string& name) {
  for (const PreTokenizer& row : pre_tokenizers()) {
    if (std::ranges::count(row.names, name) != 0) return row;
  }
  if (name.empty() || name == "default")
    fail("tokenizer.ggml.pre does not say how text is split; convert the model again, or use its Hugging Face folder");
  fail(
      "tokenizer.ggml.pre is '{}', which Hexane does not know (docs/tokenizer.md); use the model's Hugging Face folder",
      printable(name));
}

}  // namespace hexane
