// Finds the parts of a transformer in a graph, for the transforms and engines that need to know them. Each function
// throws Unsupported if the graph has something else there, so that no node is ever passed over.
#pragma once

#include "compiler/ir/links.h"

namespace hexane {

// The node must have no attributes but these, and no Relu fused into it.
void require_plain(const Node& node, std::initializer_list<std::string_view> attributes = {});

// One of the matrices that a Linear node stacks, and what its output goes through on the way to a value.
struct Projection {
  const Node* linear = nullptr;
  size_t part = 0;
  const Node* norm = nullptr;           // of each head
  const Node* rope = nullptr;           // after any norm
  std::vector<const Node*> nodes = {};  // between the Linear and the value; nothing else reads their outputs

  bool is_direct() const { return norm == nullptr && rope == nullptr; }
};

Projection projection_behind(const Graph& graph, const Links& links, ValueId id);

// A CachedAttention node. Several query heads may share a head of keys and values (GQA).
struct AttentionLayer {
  AttentionLayer(const Graph& graph, const Links& links, const Node& attention);

  const Node* node;
  int64_t heads;
  int64_t kv_heads;
  int64_t context;  // the positions in its KV cache
  int64_t head_dim;
  Projection queries;  // these two end in RoPE
  Projection keys;
  Projection values;  // has neither a norm nor RoPE
};

std::vector<AttentionLayer> attention_layers(const Graph& graph, const Links& links);

}  // namespace hexane
