// Which ops have each NodeTrait.
#include <set>

#include "runtime/package/plans.h"

namespace hexane {

bool has_trait(const index::NodeT& node, NodeTrait trait) {
  using enum NodeTrait;
  static const std::map<NodeTrait, std::set<std::string_view>> ops = {
      {kReshapes, {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}},
      {kKeepsNumbers, {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}},
      {kRearranges, {"Reshape", "Resize", "Transpose"}},
      {kTakesIndices,
       {"Gather", "GatherBlockQuantized", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}},
      {kNoHiddenBounds,
       {"Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "GroupNormalization", "InstanceNormalization",
        "LayerNormalization", "LpNormalization", "MatMul", "MeanVarianceNormalization", "RMSNormalization", "Relu",
        "Sigmoid", "SimplifiedLayerNormalization", "Softmax", "Sub", "Tanh"}},
      {kSigmoid, {"Sigmoid"}},
      {kMatMul, {"MatMul"}},
      {kAttends, {"Attention"}},
      {kOpaque, {"EPContext"}},
  };
  return ops.at(trait).contains(node.type);
}

}  // namespace hexane
