// `perplexity`, by llama.cpp's method: the text is cut into chunks, and the second half of each is scored.
#include <cmath>

#include "cli/commands.h"
#include "compiler/import/text_file.h"
#include "compiler/pipeline/text_accuracy.h"
#include "runtime/text/recall.h"

namespace hexane::cli {
void perplexity(const PerplexityArguments& arguments, bool json) {
  std::string text = read_text(arguments.text);
  if (text.ends_with('\n')) text.pop_back();
  Session session = device::open_session(arguments.package, arguments.device);
  llm::Context context(session);
  const size_t length = arguments.length;
  context.require_room(length, "a chunk");
  const std::vector<llm::Token> tokens = context.encode_plain(text);
  const size_t chunks = std::min(tokens.size() / length, arguments.chunks.value_or(SIZE_MAX));
  if (chunks == 0)
    fail("the text has {}, less than one chunk of {}; give more, or a lower --ctx", plural(tokens.size(), "token"),
         length);

  double loss = 0;
  size_t scored = 0;
  llm::Recall recall;
  for (size_t number = 0; number < chunks; ++number) {
    show_progress("scoring", number, chunks);
    std::vector<llm::Token> chunk(&tokens[number * length], &tokens[number * length] + length);
    chunk[0] = context.tokenizer().start_token().value_or(chunk[0]);
    context.evaluate(chunk, {length - length / 2, [&](size_t position, std::span<const float> logits) {
                               if (position + 1 == length) return;
                               loss -= log_softmax(logits)[chunk[position + 1]];
                               ++scored;
                             }});
    if (!arguments.check_coarse_head) continue;
    recall.add(context, chunk, length - length / 2);
    if (!recall.saw_coarse_head()) fail(Code::kUsage, "the target that runs has no coarse head to check");
  }
  show_progress("scoring", chunks, chunks);
  report_placement(session, 0);

  const double value = std::exp(loss / static_cast<double>(scored));
  Json result = {{"perplexity", value}, {"tokens", scored}, {"chunks", chunks}, {"device", name_of(session.device())}};
  if (arguments.check_coarse_head)
    result.update({{"top_token_kept", recall.first_share()}, {"top_40_kept", recall.top_share()}});
  if (json) return print_json(result);
  print("perplexity {:.4f}, over {} in {} of {}", value, plural(scored, "token"), plural(chunks, "chunk"), length);
  if (arguments.check_coarse_head) print("decoding keeps {}", recall.text());
}

}  // namespace hexane::cli
