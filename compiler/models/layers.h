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

// If the value is a norm of each head of another, returns the norm, and makes `id` that other. The nodes between are
// added to `nodes`.
const Node* head_norm_behind(const Graph& graph, const Links& links, ValueId& id, std::vector<const Node*>& nodes);

Projection projection_behind(const Graph& graph, const Links& links, ValueId id);

// Besides its window, a sliding layer's cache holds at least so many positions. A text can be cut back by that much, as
// for rejected drafts or the end of a chat's turn, without being computed again.
constexpr int64_t kLeastRewind = 32;

// A CachedAttention node. Several query heads may share a head of keys and values (GQA).
struct AttentionLayer {
  AttentionLayer(const Graph& graph, const Links& links, const Node& attention);

  const Node* node;
  int64_t heads;
  int64_t kv_heads;
  int64_t context;  // the most positions of a text
  int64_t head_dim;
  bool slides;
  int64_t window;      // how many of them a token sees: all, unless the layer slides
  Projection queries;  // these two both end in RoPE, or neither does
  Projection keys;
  Projection values;  // has neither a norm nor RoPE
};

std::vector<AttentionLayer> attention_layers(const Graph& graph, const Links& links);

// The size of the heads that are side by side in a value: what an attention or a norm of each head gives, with or
// without a gate. 0 for any other.
int64_t head_size_of(const Graph& graph, const Links& links, ValueId id);

// Those of the CachedAttention nodes. Any other state is recurrent: it cannot be rewound to an earlier position.
std::vector<ValueId> kv_caches(const Graph& graph);
// The first node with recurrent state; null if there is none.
const Node* first_recurrent_node(const Graph& graph);

}  // namespace hexane
