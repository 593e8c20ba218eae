#include "runtime/session/run_values.h"

#include "runtime/package/plans.h"

namespace hexane {

RunValues::RunValues(const index::MethodT& method, const index::PlanT& plan, BoundBuffers buffers, const Driver* driver,
                     bool names_all)
    : method_(method),
      plan_(plan),
      names_all_(names_all),
      inputs_(std::move(buffers.inputs)),
      outputs_(std::move(buffers.outputs)) {
  for (const Binding& output : outputs_) {
    if (output.holder()) accesses_.emplace_back(output.holder(), true);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const TensorSpec spec = spec_of(*method.inputs[i]);
    const Binding& input = inputs_[i];
    // The CPU never touches a frame that the DSP can reach, and the driver sees to its caches.
    if (input.holder() && !(method.inputs[i]->camera && input.holder()->is_shared_with(driver)))
      accesses_.emplace_back(input.holder(), false);
    const bool is_usable = input.is_aligned() && std::ranges::none_of(outputs_, [&](const Binding& output) {
                             return output.overlaps(input);
                           });
    if (is_usable && input.layout().is_default()) {
      provide(spec.name, {spec.type, spec.shape, input.bytes()});
    } else if (is_usable && (!names_all || method.inputs[i]->camera)) {
      laid_out_.insert_or_assign(spec.name, input);
    } else {
      provide(spec.name, own_.emplace_back(input.read()));
    }
  }
}

void RunValues::run(const index::PartitionT& partition, Executable& executable, const RunOptions& options) {
  std::vector<Bytes> inputs;
  std::vector<BufferLayout> input_layouts;
  for (const uint32_t id : partition.inputs) {
    const TensorSpec spec = spec_of(*partition.values[id]);
    const auto found = laid_out_.find(spec.name);
    const bool is_direct =
        found != laid_out_.end() && executable.takes_layouts() && found->second.suits(*partition.values[id]);
    const bool is_kept = executable.keeps(id) && kept_.contains(spec.name);
    inputs.push_back(is_kept ? Bytes() : is_direct ? found->second.bytes() : find(spec).bytes);
    input_layouts.push_back(is_direct ? found->second.layout() : BufferLayout());
  }
  std::vector<std::span<uint8_t>> outputs;
  std::vector<BufferLayout> output_layouts;
  for (const uint32_t id : partition.outputs) {
    const index::ValueT& value = *partition.values[id];
    const bool is_unwanted =
        executable.keeps(id) && !names_all_ && !is_read(value.name) && times_given(value.name) == 0;
    Place place = is_unwanted ? Place() : add(value, executable.takes_layouts());
    outputs.push_back(place.bytes);
    output_layouts.push_back(std::move(place.layout));
  }
  executable.run({inputs, outputs, input_layouts, output_layouts}, options);
}

void RunValues::finish() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const TensorSpec spec = spec_of(*method_.outputs[i]);
    const Binding& output = outputs_[i];
    if (std::ranges::count(plan_.output_parts, i, &index::OutputPartT::output) == 0) {
      if (!delivered_.contains(spec.name) &&
          (!output.layout().is_default() || find(spec).bytes.data() != output.bytes().data()))
        output.write(find(spec));
      continue;
    }
    std::optional<Tensor> joined;
    if (!output.layout().is_default()) joined.emplace(spec.type, spec.shape);
    for (const auto& part : plan_.output_parts) {
      if (part->output == i && !delivered_.contains(part->value->name))
        join_part(*part, find(spec_of(*part->value)), spec.type, joined ? joined->values<uint8_t>() : output.bytes());
    }
    if (joined) output.write(*joined);
  }
}

const TensorView& RunValues::find(const TensorSpec& spec) {
  if (!named.contains(spec.name) && laid_out_.contains(spec.name))
    provide(spec.name, own_.emplace_back(laid_out_.at(spec.name).read()));
  const auto found = named.find(spec.name);
  if (found == named.end()) fail("nothing in the package computes '{}'; compile it again", spec.name);
  check_tensor(found->second, spec);
  return found->second;
}

bool RunValues::is_read(const std::string& name) const {
  return std::ranges::any_of(plan_.partitions, [&](const auto& partition) {
    return std::ranges::any_of(partition->inputs, [&](uint32_t id) { return partition->values[id]->name == name; });
  });
}

// How many outputs, or parts of outputs, the value is.
size_t RunValues::times_given(const std::string& name) const {
  const auto is_part = [&](const auto& part) { return part->value->name == name; };
  size_t count = std::ranges::count_if(plan_.output_parts, is_part);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (method_.outputs[i]->name == name && std::ranges::count(plan_.output_parts, i, &index::OutputPartT::output) == 0)
      ++count;
  }
  return count;
}

// A part may have its output's name. One with gains is never written in place, since joining applies them.
std::optional<RunValues::Place> RunValues::place_in_output(const index::ValueT& value, bool takes_layouts) const {
  const auto part =
      std::ranges::find(plan_.output_parts, value.name, [](const auto& part) { return part->value->name; });
  const bool is_part = part != plan_.output_parts.end();
  const size_t port =
      is_part ? (*part)->output
              : std::ranges::find(method_.outputs, value.name, &index::PortT::name) - method_.outputs.begin();
  if (times_given(value.name) != 1 || named.contains(value.name)) return std::nullopt;
  const Binding& output = outputs_[port];
  const auto overlaps = [&](const Binding& other) { return other.overlaps(output); };
  if (!output.is_aligned() || std::ranges::count_if(outputs_, overlaps) != 1) return std::nullopt;
  if (!is_part && output.layout().is_default())
    return output.suits(value) ? std::optional(Place{output.bytes()}) : std::nullopt;

  const auto is_its_state = [&](const auto& state) { return state->output == value.name; };
  if (!takes_layouts || names_all_ || is_read(value.name) || std::ranges::any_of(method_.states, is_its_state))
    return std::nullopt;
  if (!is_part) return output.suits(value) ? std::optional(Place{output.bytes(), output.layout()}) : std::nullopt;
  const index::OutputPartT& piece = **part;
  if (!output.layout().is_default() || !piece.value->gains.empty() || piece.strides.empty() ||
      piece.value->shape != value.shape || value.type != method_.outputs[port]->type)
    return std::nullopt;
  const auto size = static_cast<int64_t>(info(spec_of(value).type).size);
  return Place{output.bytes().subspan(piece.offset * size),
               {map_to_vector(piece.strides, [&](uint32_t stride) { return stride * size; })}};
}

// Returns where the value is to be written.
RunValues::Place RunValues::add(const index::ValueT& value, bool takes_layouts) {
  const TensorSpec spec = spec_of(value);
  std::optional<Place> place = place_in_output(value, takes_layouts);
  if (!place) place = {own_.emplace_back(spec.type, spec.shape).values<uint8_t>()};
  if (place->layout.is_default()) {
    provide(spec.name, {spec.type, spec.shape, place->bytes});
  } else {
    delivered_.insert(spec.name);
  }
  return *place;
}

}  // namespace hexane
