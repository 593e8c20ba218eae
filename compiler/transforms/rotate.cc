#include "compiler/transforms/rotate.h"

#include "compiler/ir/unsupported.h"
#include "compiler/models/layers.h"

namespace hexane {
namespace {

using Side = EditedGraph::Side;

// Applies a side's scales and rotation to each row.
std::vector<float> edited(std::vector<float> values, const Side& side) {
  for (size_t start = 0; start < values.size() && !side.scales.empty(); start += side.scales.size())
    std::ranges::transform(std::span(values).subspan(start), side.scales, &values[start], std::multiplies());
  if (side.rotation != 0) hadamard_rotate(values, side.rotation);
  return values;
}

std::vector<float> transposed_rows(const std::vector<float>& values, int64_t rows) {
  return vector_of(transposed(make_tensor(DataType::kFloat32, {rows, std::ssize(values) / rows}, values)));
}

void edit_part(Value& value, size_t number, const EditedGraph::Edit& edit) {
  const auto weights = std::make_shared<LazyWeights>(*value.weights);
  const LazyWeights::Part old = weights->parts[number];
  const int64_t columns = value.shape.size() == 2 ? value.shape[1] : 1;
  const auto read = [old, edit, columns](int64_t first, int64_t count) {
    if (edit.outputs.scales.empty() && edit.outputs.rotation == 0) return edited(old.read(first, count), edit.inputs);
    const std::vector<float> by_column = transposed_rows(edited(old.read(0, old.rows), edit.inputs), old.rows);
    const std::vector<float> all = transposed_rows(edited(by_column, edit.outputs), columns);
    return std::vector(all.begin() + first * columns, all.begin() + (first + count) * columns);
  };
  weights->parts[number] = {old.name, old.rows, read, old.quantised_as};
  value.weights = weights;
}

// Has the matrices that read a value undo what is done to it.
void undo_in_readers(EditedGraph& model, const Links& links, ValueId id, const Side& side) {
  const Graph& graph = model.graph;
  for (const Node* reader : links.readers(id)) {
    if (reader->op != Op::kLinear || !graph.values[reader->inputs[1]].weights)
      refuse("{} cannot read '{}' once that is rotated", reader->description(), graph.values[id].name);
    for (size_t part = 0; part < graph.values[reader->inputs[1]].weights->parts.size(); ++part)
      model.edits[{reader, part}].inputs = side;
  }
}

// Only a norm without gains commutes with a rotation.
void move_gains_to_readers(EditedGraph& model, const Links& links, const Node& norm, size_t size) {
  require_plain(norm, {"epsilon"});
  Value& gains = model.graph.values[norm.inputs[1]];
  if (!gains.weights || links.sole_reader(norm.inputs[1]) == nullptr)
    refuse("{} cannot be rotated: its gains must be its own, from the checkpoint", norm.description());
  undo_in_readers(model, links, norm.outputs[0], {gains.weights->read(0, gains.shape[0]), size});
  gains.weights = std::make_shared<LazyWeights>(LazyWeights{{filled_vector(gains.name, gains.shape[0], 1)}});
}

// Rotates the outputs of the projection that a node adds to the stream.
void rotate_term(EditedGraph& model, const Links& links, const Node& sum, ValueId stream, size_t size) {
  if (sum.op != Op::kAdd || sum.inputs[0] != stream || links.sole_reader(sum.inputs[1]) == nullptr)
    refuse("{} cannot read the residual stream once that is rotated", sum.description());
  require_plain(sum);
  const Projection term = projection_behind(model.graph, links, sum.inputs[1]);
  if (!term.is_direct()) refuse("{} adds more than a projection to the residual stream", sum.description());
  model.edits[{term.linear, term.part}].outputs.rotation = size;
}

void rotate_residual_stream(EditedGraph& model, const Links& links) {
  const Node& embedding = model.graph.nodes.front();
  if (embedding.op != Op::kGather) refuse("the graph does not start with an embedding");
  const size_t size = model.graph.values[embedding.outputs[0]].shape.back();
  model.edits[{&embedding, 0}].inputs.rotation = size;
  for (std::vector streams{embedding.outputs[0]}; !streams.empty();) {
    const ValueId stream = streams.back();
    streams.pop_back();
    for (const Node* reader : links.readers(stream)) {
      if (reader->op == Op::kRMSNormalization) {
        move_gains_to_readers(model, links, *reader, size);
      } else {
        rotate_term(model, links, *reader, stream, size);
        streams.push_back(reader->outputs[0]);
      }
    }
  }
}

}  // namespace

Graph EditedGraph::applied() const {
  Graph result = graph;
  for (const auto& [place, edit] : edits) {
    const auto& [node, part] = place;
    for (const ValueId id : node->inputs) {
      Value& value = result.values[id];
      if (value.weights) edit_part(value, part, {value.shape.size() == 2 ? edit.inputs : Side(), edit.outputs});
    }
  }
  return result;
}

EditedGraph rotate(Graph graph) {
  // A head that is tied to the embedding takes the last norm's gains, so it needs a matrix of its own.
  if (Node& head = graph.nodes.back(); head.op == Op::kLinear && head.inputs[1] == graph.nodes.front().inputs[0]) {
    Value copy = graph.values[head.inputs[1]];
    copy.name = graph.names.unique(head.name + ".weight");
    head.inputs[1] = graph.add_value(std::move(copy));
  }
  EditedGraph model{std::move(graph)};
  const Links links(model.graph);
  for (const AttentionLayer& layer : attention_layers(model.graph, links)) {
    model.edits[{layer.values.linear, layer.values.part}].outputs.rotation = layer.head_dim;
    undo_in_readers(model, links, layer.node->outputs[0], {{}, static_cast<size_t>(layer.head_dim)});
  }
  rotate_residual_stream(model, links);
  return model;
}

}  // namespace hexane
