#include "compiler/compare/tracer.h"

#include <cmath>
#include <set>
#include <utility>

#include "compiler/import/onnx/chunked_session.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/pipeline/text_accuracy.h"
#include "runtime/engines/registry.h"

namespace hexane::compare {
namespace {

std::vector<uint32_t> produced_by(const index::PartitionT& partition) {
  std::vector<uint32_t> ids;
  for (const auto& node : partition.nodes) ids.insert(ids.end(), node->outputs.begin(), node->outputs.end());
  return ids;
}

bool host_only_approximates(const Session& session) {
  return !session.engine().is_exact && session.device().kind != Device::Kind::kHost;
}

// An engine shows its own values, or else they come from its ONNX graphs, run on the CPU with every value as an output.
class TensorTracer : public Tracer {
 public:
  TensorTracer(Session& session, size_t method) : session_(session), method_(method) {
    for (const auto& partition : session.target().plans[method]->partitions) {
      first_taps_[partition.get()] = taps.size();
      const Engine& engine = engine_of(*partition);
      if (const std::vector<uint8_t> model = engine.onnx_graph(session.package(), *partition); !model.empty()) {
        add_graph(*partition, model);
      } else if (std::ranges::any_of(partition->values, [&](const auto& value) { return engine.can_show(*value); })) {
        add_shown(*partition);
      } else {
        for (const uint32_t id : partition->outputs) add({partition.get(), id, nullptr, /*is_opaque=*/true});
      }
    }
    checks_device = host_only_approximates(session) && std::ranges::none_of(taps, &Tap::is_opaque);
  }

  Results run(std::span<const Tensor> inputs, const Visitor& visit) override {
    std::map<std::string, Tensor> known;
    const List<index::PortT>& ports = session_.package().index().methods[method_]->inputs;
    for (size_t i = 0; i < inputs.size(); ++i) known.emplace(ports[i]->name, inputs[i]);
    for (const auto& state : session_.package().index().methods[method_]->states) {
      const TensorSpec spec = spec_of(*state->input);
      session_.state()->read(spec.name,
                             known.emplace(spec.name, Tensor(spec.type, spec.shape)).first->second.values<uint8_t>());
    }

    const index::PartitionT* replayed = nullptr;
    const Observer observer{[&](const index::PartitionT& partition, uint32_t id, Tensor tensor) {
      if (std::ranges::count(partition.outputs, id) > 0) known.emplace(partition.values[id]->name, tensor);
      if (graphs_.contains(&partition)) {
        if (std::exchange(replayed, &partition) != &partition) replay(partition, known, visit);
      } else if (const auto found = positions_.find({&partition, id}); found != positions_.end()) {
        visit(found->second, std::move(tensor));
      }
    }};
    session_.run(method_, inputs, nullptr, nullptr, &observer);
    return {std::move(known)};
  }

 private:
  void add(const Tap& tap) {
    positions_[{tap.partition, tap.id}] = taps.size();
    taps.push_back(tap);
  }

  void add_shown(const index::PartitionT& partition) {
    const auto is_shown = [&](uint32_t id) { return engine_of(partition).can_show(*partition.values[id]); };
    std::set<std::string> entered;  // an input may be written in several layouts
    for (const uint32_t id : partition.inputs) {
      const index::ValueT& value = *partition.values[id];
      if (is_shown(id) && is_encoded(value) && entered.insert(value.name).second) add({&partition, id, nullptr});
    }
    for (const auto& node : partition.nodes) {
      for (const uint32_t id : node->outputs) {
        if (is_shown(id)) add({&partition, id, node.get()});
      }
    }
  }

  void add_graph(const index::PartitionT& partition, Bytes model) {
    std::set<uint32_t> in_float(partition.inputs.begin(), partition.inputs.end());
    for (const auto& node : partition.nodes) {
      const bool on_npu = !on_cpu(partition, *node);
      for (const uint32_t id : node->inputs) {
        if (on_npu && is_encoded(*partition.values[id]) && in_float.erase(id) > 0) add({&partition, id, nullptr});
      }
      for (const uint32_t id : node->outputs) add({&partition, id, node.get()});
      if (!on_npu) in_float.insert(node->outputs.begin(), node->outputs.end());
    }
    const std::vector names =
        map_to_vector(produced_by(partition), [&](uint32_t id) { return partition.values[id]->name; });
    if (names.empty()) return;
    // Unoptimised, because x86's fused 8-bit kernels can saturate.
    graphs_.try_emplace(&partition, with_outputs(model, names),
                        ort::Options{.threads = session_.device().threads, .optimise = false, .pools_memory = false});
  }

  void replay(const index::PartitionT& partition, const std::map<std::string, Tensor>& known,
              const Visitor& visit) const {
    std::map<uint32_t, Tensor> tensors;
    for (const uint32_t id : partition.inputs) tensors.emplace(id, known.at(partition.values[id]->name));
    std::vector<Tensor> results =
        ort::outputs_of(graphs_.at(&partition),
                        map_to_vector(partition.inputs, [&](uint32_t id) { return TensorView(tensors.at(id)); }));
    auto result = results.begin();
    for (const uint32_t id : produced_by(partition)) tensors.emplace(id, std::move(*result++));

    for (size_t i = first_taps_.at(&partition); i < taps.size() && taps[i].partition == &partition; ++i) {
      Tensor tensor = tensors.at(taps[i].id);
      if (taps[i].node == nullptr && tensor.type() == DataType::kFloat32) {
        const Levels levels(taps[i].value());
        for (float& x : tensor.values<float>()) x = levels.round(x);
      }
      visit(i, std::move(tensor));
    }
  }

  Session& session_;
  size_t method_;
  std::map<const index::PartitionT*, size_t> first_taps_;
  std::map<std::pair<const index::PartitionT*, uint32_t>, size_t> positions_;  // of the taps
  std::map<const index::PartitionT*, ChunkedSession> graphs_;
};

// A language model's one input is a text's token ids. The text may take several runs, of any of its methods.
class TextTracer : public Tracer {
 public:
  explicit TextTracer(Session& session) : context_(session) {
    const index::PartitionT& partition = *session.target().plans[0]->partitions[0];
    for (const auto& node : partition.nodes) {
      const uint32_t id = node->outputs.at(0);
      const bool is_shown = session.engine().can_show(*partition.values[id]);
      if (is_shown || id == partition.outputs.at(0)) taps.push_back({&partition, id, node.get(), !is_shown});
    }
    checks_device = host_only_approximates(session);
    if (!checks_device) return;
    session.engine().check_available(session.package(), session.target(), session.on_host());
    host_.emplace(session.package(), session.on_host());
  }

  Results run(std::span<const Tensor> inputs, const Visitor& visit) override {
    const std::span tokens = inputs[0].values<int32_t>();
    const auto rows_of = [&](const Tap& tap, const std::vector<float>& values) {
      return make_tensor(DataType::kFloat32, {1, std::ssize(tokens), tap.value().shape.back()}, values);
    };
    const TextTrace trace = trace_text(context_, tokens, [](const std::string&) { return true; });
    for (size_t i = 0; i < taps.size(); ++i) visit(i, rows_of(taps[i], trace.at(taps[i].value().name)));

    Results results;
    const std::string& logits = taps.back().value().name;
    results.delivered.emplace(logits, rows_of(taps.back(), trace.at(logits)));
    if (host_) results.on_host.emplace(logits, rows_of(taps.back(), llm::Context(*host_).all_logits(tokens)));
    return results;
  }

 private:
  llm::Context context_;
  std::optional<Session> host_;
};

}  // namespace

Levels::Levels(const index::ValueT& value)
    : step(std::abs(value.scales.front())),
      low(step * -static_cast<float>(value.zero_point)),
      high(std::max(low,
                    step * (std::exp2f(static_cast<float>(value.bits)) - 1 - static_cast<float>(value.zero_point)))) {}

Tensor without_gains(Tensor tensor, const index::ValueT& value) {
  if (value.gains.empty()) return tensor;
  index::ValueT inverse = value;
  for (float& gain : inverse.gains) gain = 1 / gain;
  return with_gains(std::move(tensor), inverse);
}

Tensor clamped(Tensor tensor, const index::ValueT& value) {
  if (value.clamp_range.size() != 2 || tensor.type() != DataType::kFloat32) return tensor;
  for (float& x : tensor.values<float>()) x = std::min(std::max(x, value.clamp_range[0]), value.clamp_range[1]);
  return tensor;
}

std::unique_ptr<Tracer> make_tracer(Session& session, size_t method) {
  if (session.package().index().language_model) return std::make_unique<TextTracer>(session);
  return std::make_unique<TensorTracer>(session, method);
}

}  // namespace hexane::compare
