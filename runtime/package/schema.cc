#include "runtime/package/schema.h"

#include "runtime/base/error.h"
#include "runtime/package/camera.h"

namespace hexane {
namespace {

// FlatBuffers' verifier aligns only a vector's length, which is not enough for elements of 8 bytes.
template <typename T>
void check_alignment(const flatbuffers::Vector<T>* vector) {
  require_whole(vector->size() == 0 || reinterpret_cast<uintptr_t>(vector->Data()) % sizeof(T) == 0,
                "a list is misaligned");
}

void check_alignment(const index::Port& port) {
  check_alignment(port.shape());
  if (port.camera() != nullptr) check_alignment(port.camera()->shape());
}

void check_alignment(const index::Partition& partition) {
  for (const auto* value : *partition.values()) check_alignment(value->shape());
  for (const auto* node : *partition.nodes()) {
    if (node->attributes() == nullptr) continue;
    for (const auto* attribute : *node->attributes()) check_alignment(attribute->values());
  }
  const index::QnnProgram* program = partition.program_as_QnnProgram();
  while (program != nullptr && program->step() != nullptr) {
    check_alignment(program->step()->shard_hashes());
    program = program->step()->head();
  }
}

void check_alignment(const index::Index& index) {
  for (const auto* method : *index.methods()) {
    for (const auto* port : *method->inputs()) check_alignment(*port);
    for (const auto* port : *method->outputs()) check_alignment(*port);
    if (method->states() == nullptr) continue;
    for (const auto* state : *method->states()) check_alignment(*state->input());
  }
  for (const auto* target : *index.targets()) {
    for (const auto* plan : *target->plans()) {
      for (const auto* partition : *plan->partitions()) check_alignment(*partition);
      if (plan->output_parts() == nullptr) continue;
      for (const auto* part : *plan->output_parts()) check_alignment(part->value()->shape());
    }
  }
}

void check_partition(const index::PartitionT& partition) {
  const auto check_values = [&](const std::vector<uint32_t>& ids) {
    require_whole(std::ranges::all_of(ids, [&](uint32_t id) { return id < partition.values.size(); }),
                  "a value is missing");
  };
  check_values(partition.inputs);
  check_values(partition.outputs);
  for (const auto& node : partition.nodes) {
    check_values(node->inputs);
    check_values(node->outputs);
  }
}

void check_part(const index::OutputPartT& part, const index::MethodT& method) {
  const Shape& shape = part.value->shape;
  require_whole(part.output < method.outputs.size() && part.strides.size() == shape.size() &&
                    element_count(shape) > 0 &&
                    (part.value->gains.empty() || spec_of(*part.value).type == DataType::kFloat32),
                "a part of an output is malformed");
  int64_t last = part.offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * part.strides[axis];
  require_whole(last < element_count(method.outputs[part.output]->shape), "a part lies outside its output");
}

void check_ports(const index::MethodT& method, const index::MethodT& first) {
  for (const auto& port : method.inputs) {
    spec_of(*port).bytes();
    require_whole(!port->camera || is_sound_camera(*port), "a camera is malformed");
  }
  for (const auto& port : method.outputs) {
    spec_of(*port).bytes();
    const auto is_length = [&](const TensorSpec& spec) { return spec.type == DataType::kInt64 && spec.shape.empty(); };
    require_whole(!port->length_output ||
                      (*port->length_output < method.outputs.size() && port->length_axis < port->shape.size() &&
                       is_length(spec_of(*method.outputs[*port->length_output]))),
                  "an output's length is missing");
  }
  const auto text_of_state = [](const auto& state) { return to_string(spec_of(*state->input)); };
  for (const auto& state : method.states) spec_of(*state->input).bytes();
  require_whole(std::ranges::equal(method.states, first.states, {}, text_of_state, text_of_state),
                "its methods differ in their state");
}

void check_index(const index::IndexT& index) {
  require_whole(!index.methods.empty() && !index.targets.empty(), "it has no method or no target");
  const index::PreprocessingT& preprocessing = *index.preprocessing;
  require_whole(!preprocessing.mean.empty() && preprocessing.mean.size() == preprocessing.std.size(),
                "its mean and std differ in length");
  for (const auto& method : index.methods) {
    check_ports(*method, *index.methods.front());
    const auto is_by_token = [](const List<index::PortT>& ports, size_t rank) {
      return ports.size() == 1 && ports[0]->shape.size() == rank && element_count(ports[0]->shape) > 0;
    };
    require_whole(!index.language_model || (is_by_token(method->inputs, 2) && is_by_token(method->outputs, 3)),
                  "a method does not turn tokens into logits");
  }
  for (const auto& target : index.targets) {
    require_whole(target->plans.size() == index.methods.size(), "a target lacks a method");
    for (size_t method = 0; const auto& plan : target->plans) {
      for (const auto& part : plan->output_parts) check_part(*part, *index.methods[method]);
      ++method;
      require_whole(!index.language_model || plan->partitions.size() == 1, "a step is in several parts");
      for (const auto& partition : plan->partitions) {
        check_partition(*partition);
        require_whole(!index.language_model || (partition->inputs.size() == 1 && partition->outputs.size() == 1),
                      "a step does not turn tokens into logits");
      }
    }
  }
}

}  // namespace

void require_whole(bool condition, std::string_view problem) {
  if (!condition) fail("the package is damaged ({}); copy or compile it again", problem);
}

index::IndexT read_index(Bytes bytes) {
  require_whole(bytes.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "the index is too large");
  constexpr uint32_t kMaxDepth = 16;
  flatbuffers::Verifier verifier(bytes.data(), bytes.size(), kMaxDepth, /*_max_tables=*/bytes.size() / 4);
  require_whole(index::VerifyIndexBuffer(verifier), "the index is malformed");
  check_alignment(*index::GetIndex(bytes.data()));
  index::IndexT index;
  index::GetIndex(bytes.data())->UnPackTo(&index);
  check_index(index);
  return index;
}

}  // namespace hexane
