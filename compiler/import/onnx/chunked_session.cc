#include "compiler/import/onnx/chunked_session.h"

#include <ranges>
#include <set>
#include <unordered_map>

#include "compiler/import/onnx/census.h"
#include "compiler/import/onnx/proto.h"
#include "compiler/import/onnx/tensors.h"
#include "runtime/base/error.h"

namespace hexane {

constexpr int kChunkNodes = 4096;

class ChunkedSession::Cutter {
 public:
  Cutter(Bytes model, ort::Options options) : options_(std::move(options)) {
    if (!header_.ParseFromArray(model.data(), static_cast<int>(model.size()))) fail("an ONNX model is damaged");
    graph_.Swap(header_.mutable_graph());
    options_.pools_memory = false;  // or each chunk would keep its own peak
    for (const auto& tensor : graph_.initializer()) values_[tensor.name()].initialiser = &tensor;
    for (const auto& input : graph_.input()) values_[input.name()].type = input.type().tensor_type().elem_type();
    for (int position = 0; position < graph_.node_size(); ++position) {
      for (const std::string& name : names_read_by(graph_.node(position))) values_[name].last_reader = position;
      for (const std::string& name : graph_.node(position).output()) values_[name].producer = position;
    }
    for (const auto& output : graph_.output()) values_[output.name()].is_output = true;
  }

  void fill(ChunkedSession& session) {
    for (const auto& input : graph_.input()) session.inputs_.push_back(input.name());
    for (const auto& output : graph_.output()) session.outputs_.push_back(output.name());
    for (int begin = 0, end = 0; begin < graph_.node_size(); begin = end) {
      // Only tensors can pass between sessions, so a chunk grows until it has all the readers of a sequence, say.
      std::optional<Chunk> chunk;
      for (int size = kChunkNodes; !chunk; size *= 2)
        chunk = cut(begin, end = std::min(begin + size, graph_.node_size()));
      if (chunk->session) session.chunks_.push_back(std::move(*chunk));
    }
  }

 private:
  struct Facts {
    const onnx::TensorProto* initialiser = nullptr;
    int type = 0;  // the element type, once a session has inferred it
    int producer = -1;
    int last_reader = -1;
    bool is_output = false;
  };

  // None if a value that is not a tensor would leave the chunk. A chunk that nothing needs has no session.
  std::optional<Chunk> cut(int begin, int end) {
    onnx::ModelProto model = header_;
    onnx::GraphProto& graph = *model.mutable_graph();
    graph.set_name(graph_.name());
    Chunk chunk;
    std::set<std::string> read;
    for (int position = begin; position < end; ++position) {
      const onnx::NodeProto& node = *graph.add_node() = graph_.node(position);
      std::ranges::move(names_read_by(node), std::inserter(read, read.end()));
      for (const std::string& name : node.output()) {
        if (values_.at(name).is_output || values_.at(name).last_reader >= end) chunk.outputs.push_back(name);
      }
    }
    for (int i = 0; end == graph_.node_size() && i < graph_.output_size(); ++i) {
      const std::string& name = graph_.output(i).name();
      if (values_.at(name).initialiser == nullptr) continue;
      read.insert(name);
      chunk.outputs.push_back(name);
    }
    if (chunk.outputs.empty()) return chunk;

    for (const std::string& name : chunk.outputs) graph.add_output()->set_name(name);
    for (const std::string& name : read) {
      const Facts& value = values_.at(name);
      if (value.initialiser != nullptr) {
        *graph.add_initializer() = *value.initialiser;
      } else if (value.producer < begin) {
        onnx::ValueInfoProto& input = *graph.add_input();
        input.set_name(chunk.inputs.emplace_back(name));
        input.mutable_type()->mutable_tensor_type()->set_elem_type(value.type);
        if (!value.is_output && value.last_reader < end) chunk.finished.push_back(name);
      }
    }
    chunk.session = std::make_unique<ort::Session>(serialised(model), options_);
    for (size_t i = 0; i < chunk.outputs.size(); ++i) {
      Facts& value = values_.at(chunk.outputs[i]);
      value.type = chunk.session->output_type(i);
      if (value.last_reader >= end && !is_known_type(value.type)) return std::nullopt;
    }
    return chunk;
  }

  ort::Options options_;
  onnx::ModelProto header_;
  onnx::GraphProto graph_;
  std::unordered_map<std::string, Facts> values_;
};

ChunkedSession::ChunkedSession(Bytes model, const ort::Options& options) {
  if (Census(model).nodes <= kChunkNodes) {
    whole_.emplace(model, options);
  } else {
    Cutter(model, options).fill(*this);
  }
}

void ChunkedSession::run(std::span<const TensorView> inputs,
                         const std::function<void(std::span<const TensorView>)>& read) const {
  if (whole_) return whole_->run(inputs, read);
  if (inputs.size() != inputs_.size()) fail("{} inputs for a model with {}", inputs.size(), inputs_.size());
  std::unordered_map<std::string_view, Tensor> live;
  for (size_t i = 0; i < inputs.size(); ++i) live.emplace(inputs_[i], inputs[i].copy());
  const auto views_of = [&](const std::vector<std::string>& names) {
    return map_to_vector(names, [&](const std::string& name) { return TensorView(live.at(name)); });
  };
  for (const Chunk& chunk : chunks_) {
    chunk.session->run(views_of(chunk.inputs), [&](std::span<const TensorView> results) {
      for (size_t i = 0; i < results.size(); ++i) live.emplace(chunk.outputs[i], results[i].copy());
    });
    for (const std::string& name : chunk.finished) live.erase(name);
  }
  read(views_of(outputs_));
}

std::vector<Tensor> ChunkedSession::run(std::span<const Tensor* const> inputs) const {
  const auto dereferenced = [](const Tensor* input) -> const Tensor& { return *input; };
  return ort::outputs_of(*this, inputs | std::views::transform(dereferenced));
}

}  // namespace hexane
