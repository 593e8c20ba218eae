#include "compiler/transforms/rotate.h"

#include <bit>

#include "compiler/interpreter/parallel.h"
#include "compiler/ir/unsupported.h"
#include "compiler/models/layers.h"

namespace hexane {
namespace {

using Side = EditedGraph::Side;

constexpr int64_t kStrip = 32;        // rows or columns that a core takes at a time
constexpr int64_t kLongestRun = 256;  // of a rotation at run time, each of whose results takes so many MACs

// Some rows, with all of the edit but the rotation of the outputs.
std::vector<float> edited_rows(const LazyWeights::Part& part, const EditedGraph::Edit& edit, int64_t first,
                               int64_t count, int64_t columns) {
  std::vector<float> values(count * columns);
  parallel_for((count + kStrip - 1) / kStrip, [&](size_t strip) {
    const int64_t start = static_cast<int64_t>(strip) * kStrip;
    std::vector<float> rows = part.read(first + start, std::min(kStrip, count - start));
    for (int64_t number = first + start, at = 0; at < std::ssize(rows); ++number, at += columns) {
      const std::span row = std::span(rows).subspan(at, columns);
      if (!edit.inputs.scales.empty()) std::ranges::transform(row, edit.inputs.scales, row.begin(), std::multiplies());
      if (edit.outputs.scales.empty()) continue;
      for (const float scale = edit.outputs.scales[number]; float& value : row) value *= scale;
    }
    if (edit.inputs.rotation != 0) hadamard_rotate(rows, edit.inputs.rotation);
    std::ranges::copy(rows, &values[start * columns]);
  });
  return values;
}

void rotate_columns(std::vector<float>& values, int64_t columns, size_t size) {
  const int64_t rows = std::ssize(values) / columns;
  parallel_for((columns + kStrip - 1) / kStrip, [&](size_t strip) {
    const int64_t start = static_cast<int64_t>(strip) * kStrip;
    const int64_t width = std::min(kStrip, columns - start);
    std::vector<float> by_column(width * rows);
    const auto for_each_pair = [&](auto visit) {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < width; ++j) visit(values[i * columns + start + j], by_column[j * rows + i]);
      }
    };
    for_each_pair([](float value, float& copy) { copy = value; });
    hadamard_rotate(by_column, size);
    for_each_pair([](float& value, float copy) { value = copy; });
  });
}

void edit_part(Value& value, size_t number, const EditedGraph::Edit& edit) {
  const auto weights = std::make_shared<LazyWeights>(*value.weights);
  const LazyWeights::Part old = weights->parts[number];
  const int64_t columns = value.shape.size() == 2 ? value.shape[1] : 1;
  const auto read = [old, edit, columns](int64_t first, int64_t count) {
    if (edit.outputs.rotation == 0) return edited_rows(old, edit, first, count, columns);
    std::vector<float> all = edited_rows(old, edit, 0, old.rows, columns);
    rotate_columns(all, columns, edit.outputs.rotation);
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

// A term's own norm has gains, which no weights come after to take. So such a term is rotated as the model runs. That
// is cheap and exact only in runs of a power of two, whose length is returned; or that of the stream if no term has a
// norm.
size_t rotate_normalised_terms(Graph& graph) {
  const int64_t width = graph.values[graph.nodes.front().outputs[0]].shape.back();
  const int64_t run = std::min(int64_t{1} << std::countr_zero<uint64_t>(width), kLongestRun);
  Tensor identity(DataType::kFloat32, {run, run});
  for (int64_t i = 0; i < run; ++i) identity.values<float>()[i * run + i] = 1;
  std::vector<float> matrix = vector_of(identity);
  rotate_columns(matrix, run, run);

  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<ValueId> constants;
  for (Node node : nodes) {
    if (const Node* last = graph.nodes.empty() ? nullptr : &graph.nodes.back();
        node.op == Op::kAdd && last != nullptr && last->op == Op::kRMSNormalization &&
        last->outputs[0] == node.inputs[1]) {
      if (constants.empty()) {
        constants = {graph.add_constant("hadamard", make_tensor(DataType::kFloat32, {run, run}, matrix)),
                     graph.add_constant("zeros", Tensor(DataType::kFloat32, {run}))};
      }
      const std::string name = last->name;
      const Shape shape = graph.values[node.inputs[1]].shape;
      const auto add = [&](const char* suffix, Op op, std::vector<ValueId> inputs, std::optional<Shape> to = {}) {
        return graph.add_node({name + suffix, op, std::move(inputs)}, name + suffix, std::move(to));
      };
      const ValueId runs = add(".runs", Op::kReshape, {node.inputs[1]}, Shape{1, shape[1], width / run, run});
      node.inputs[1] =
          add(".rotated", Op::kReshape, {add(".hadamard", Op::kLinear, {runs, constants[0], constants[1]})}, shape);
    }
    graph.nodes.push_back(std::move(node));
  }
  return constants.empty() ? width : run;
}

// Rotates the outputs of the projection that a node adds to the stream.
void rotate_term(EditedGraph& model, const Links& links, const Node& sum, ValueId stream, size_t size) {
  if (sum.op != Op::kAdd || sum.inputs[0] != stream || links.sole_reader(sum.inputs[1]) == nullptr)
    refuse("{} cannot read the residual stream once that is rotated", sum.description());
  require_plain(sum);
  if (const Node* join = links.producer(sum.inputs[1], Op::kReshape)) {
    const Node* product = links.producer(join->inputs[0], Op::kLinear);
    if (product != nullptr && model.graph.values[product->inputs[1]].constant) return;  // it is rotated already
  }
  const Projection term = projection_behind(model.graph, links, sum.inputs[1]);
  if (!term.is_direct()) refuse("{} adds more than a projection to the residual stream", sum.description());
  model.edits[{term.linear, term.part}].outputs.rotation = size;
}

void rotate_residual_stream(EditedGraph& model, const Links& links, size_t size) {
  const Node& embedding = model.graph.nodes.front();
  if (embedding.op != Op::kGather) refuse("the graph does not start with an embedding");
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
  const size_t run = rotate_normalised_terms(graph);
  EditedGraph model{std::move(graph)};
  const Links links(model.graph);
  for (const AttentionLayer& layer : attention_layers(model.graph, links)) {
    model.edits[{layer.values.linear, layer.values.part}].outputs.rotation = layer.head_dim;
    undo_in_readers(model, links, layer.node->outputs[0], {{}, static_cast<size_t>(layer.head_dim)});
  }
  rotate_residual_stream(model, links, run);
  return model;
}

}  // namespace hexane
