// changed_decoder CHECKPOINT CHANGE ENGINE PACKAGE: compiles a language model after changing its graph, as a new family
// would. The exit status is 10 if the engine refuses it.
#include <iostream>

#include "compiler/ir/unsupported.h"
#include "compiler/pipeline/compilation.h"

namespace hexane {
namespace {

Node& first_node(Graph& graph, Op op) { return *std::ranges::find(graph.nodes, op, &Node::op); }

// Puts a node between a value and all that reads it.
void insert_after(Graph& graph, const std::string& name, Op op, std::vector<ValueId> operands = {}) {
  const auto producer = std::ranges::find(graph.nodes, name, &Node::name);
  const ValueId old = producer->outputs[0];
  const ValueId fresh = graph.add_value({{name + ".before", DataType::kFloat32, graph.values[old].shape}});
  producer->outputs[0] = fresh;
  operands.insert(operands.begin(), fresh);
  graph.nodes.insert(producer + 1, {name + ".after", op, operands, {old}});
}

void change(Graph& graph, const std::string& kind) {
  if (kind == "elu_gate") {
    Node& silu = first_node(graph, Op::kMul);
    silu = {silu.name, Op::kElu, {silu.inputs[0]}, silu.outputs};
  } else if (kind == "score_softcap") {
    first_node(graph, Op::kCachedAttention).attributes["softcap"] = 2.0F;
  } else if (kind == "logit_softcap") {
    insert_after(graph, "lm_head", Op::kTanh);
  } else if (kind == "interleaved_rope") {
    first_node(graph, Op::kRope).attributes["interleaved"] = int64_t{1};
  } else if (kind == "rope_on_keys_alone") {
    Node& rope = first_node(graph, Op::kRope);
    rope = {rope.name, Op::kReshape, {rope.inputs[0]}, rope.outputs};
  } else if (kind == "two_post_norms") {
    Value gains = graph.values[first_node(graph, Op::kRMSNormalization).inputs[1]];
    for (std::string name = "model.layers.0.mlp.down_proj"; !name.ends_with(".after.after"); name += ".after") {
      gains.name = name + ".gains";
      insert_after(graph, name, Op::kRMSNormalization, {graph.add_value(gains)});
    }
  } else if (kind == "shared_gains") {
    const ValueId gains = first_node(graph, Op::kRMSNormalization).inputs[1];
    std::ranges::find(graph.nodes, std::string("model.norm"), &Node::name)->inputs[1] = gains;
  } else if (kind == "scaled_embedding") {
    insert_after(graph, "model.embed_tokens", Op::kMul,
                 {graph.add_constant("factor", make_tensor(DataType::kFloat32, {}, std::vector{8.0F}))});
  } else if (kind == "scaled_branch") {
    insert_after(graph, "model.layers.0.self_attn.o_proj", Op::kMul,
                 {graph.add_constant("factor", make_tensor(DataType::kFloat32, {}, std::vector{0.25F}))});
  } else if (kind == "relu") {
    insert_after(graph, "model.layers.0.mlp.down_proj", Op::kRelu);
  } else if (kind == "scaled_scores") {
    first_node(graph, Op::kCachedAttention).attributes["scale"] = 0.5F;
  } else {
    fail("there is no change '{}'", kind);
  }
}

class ChangedModel : public Model {
 public:
  ChangedModel(Compilation& compilation, std::string kind)
      : model_(language_model(compilation)), kind_(std::move(kind)) {}

  std::vector<Graph> import() override {
    std::vector<Graph> methods = model_->import();
    for (Graph& graph : methods) change(graph, kind_);
    return methods;
  }

  uint64_t hash() const override { return model_->hash(); }
  void calibrate() override { model_->calibrate(); }
  std::shared_ptr<const Quantised> quantise(const TargetGroup& group) override { return model_->quantise(group); }
  bool accept(PackageWriter& package) override { return model_->accept(package); }

 private:
  std::unique_ptr<Model> model_;
  std::string kind_;
};

void compile_changed(const Path& checkpoint, const std::string& kind, const std::string& engine, const Path& output) {
  CompileOptions options;
  options.socs = {"SA8295"};
  options.engines = {engine};
  options.recipe = "q8";
  options.mode = "kv";
  options.context.given = 32;
  Request request({checkpoint}, options);
  request.settle_chips();
  Compilation compilation{request, nullptr};
  ChangedModel model(compilation, kind);
  run_pipeline(compilation, model).files().write(output);
}

}  // namespace
}  // namespace hexane

int main(int count, char** words) try {
  if (count != 5) return 2;
  hexane::compile_changed(words[1], words[2], words[3], words[4]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return dynamic_cast<const hexane::Unsupported*>(&error) != nullptr ? 10 : 1;
}
