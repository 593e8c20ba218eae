#include "compiler/passes/prepare.h"

#include "compiler/passes/attention.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/patterns.h"
#include "compiler/passes/spell_out.h"
#include "compiler/passes/tidy.h"

namespace hexane {

Graph prepare(Graph graph, bool for_hvx) {
  const auto run = [&](auto pass) {
    pass(graph);
    tidy(graph);
  };
  tidy(graph);
  run(strip_quantisers);
  run(unfuse_transformer_ops);
  run(fuse_patterns);
  if (for_hvx) run(spell_out);
  run(fuse);
  run(simplify_attention);
  give_to_clipped(graph);
  return graph;
}

}  // namespace hexane
