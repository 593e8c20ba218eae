#include "runtime/text/perplexity.h"

#include "cli/commands.h"
#include "cli/json.h"
#include "compiler/import/text_file.h"

namespace hexane::cli {

void perplexity(const PerplexityArguments& arguments, bool json) {
  const std::string text = read_text(arguments.text);
  Session session = device::open_session(arguments.package, arguments.device);
  llm::Context context(session);
  const llm::Perplexity result =
      llm::perplexity(context, text, arguments.length, arguments.chunks, std::bind_front(show_progress, "scoring"));
  report_placement(session, 0);
  if (json) {
    return print_json({{"perplexity", result.value},
                       {"tokens", result.tokens},
                       {"chunks", result.chunks},
                       {"device", name_of(session.device())}});
  }
  print("perplexity {:.4f}, over {} in {} of {}", result.value, plural(result.tokens, "token"),
        plural(result.chunks, "chunk"), arguments.length);
}

}  // namespace hexane::cli
