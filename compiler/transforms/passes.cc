#include "compiler/transforms/passes.h"

#include "runtime/base/error.h"

namespace hexane {

QuantHints transform(Graph& graph, const OpPredicate& decomposes, const PassObserver& observer) {
  QuantHints hints;
  // Fused ops go before the patterns, which may match their parts. Others go after, lest the patterns undo them.
  const auto decomposing = [&](bool fused) {
    return [&, fused](Graph& changed) {
      decompose(changed, [&](Op op) { return info(op).is(Trait::kFused) == fused && decomposes(op); }, hints);
    };
  };
  const std::pair<std::string_view, std::function<void(Graph&)>> passes[] = {
      {"canonicalise", canonicalise}, {"strip_quantisers", strip_quantisers},
      {"canonicalise", canonicalise}, {"decompose_fused_ops", decomposing(true)},
      {"canonicalise", canonicalise}, {"forward_slices", forward_slices},
      {"canonicalise", canonicalise}, {"fuse_patterns", fuse_patterns},
      {"canonicalise", canonicalise}, {"decompose", decomposing(false)},
      {"canonicalise", canonicalise}, {"fuse", fuse},
      {"canonicalise", canonicalise}, {"simplify_attention", simplify_attention},
      {"canonicalise", canonicalise}, {"share_qdq_across_clips", share_qdq_across_clips},
  };
  for (const auto& [name, pass] : passes) {
    pass(graph);
    if (observer) observer(name, graph);
    within(formatted("a bug in Hexane left the graph invalid after the pass '{}'", name), [&] { verify(graph); });
  }
  return hints;
}

}  // namespace hexane
