#include "compiler/transforms/passes.h"

#include "compiler/transforms/attention.h"
#include "compiler/transforms/canonicalise.h"
#include "compiler/transforms/decompose.h"
#include "compiler/transforms/fuse.h"
#include "compiler/transforms/patterns.h"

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
