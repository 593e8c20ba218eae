#include "runtime/session/stream_state.h"

namespace hexane {

StreamState::StreamState(const index::MethodT& method) {
  for (const auto& state : method.states) {
    const TensorSpec spec = spec_of(*state->input);
    entries_.push_back({spec, {spec.type, spec.shape}});
  }
}

void StreamState::reset() {
  for (Entry& entry : entries_) {
    std::ranges::fill(entry.held.values<uint8_t>(), 0);
    entry.keeper.reset();
  }
}

void StreamState::read(std::string_view name, std::span<uint8_t> tensor) {
  Entry& entry = find(name, tensor.size());
  entry.fetch();
  std::ranges::copy(entry.held.bytes(), tensor.begin());
}

void StreamState::write(std::string_view name, Bytes tensor) {
  Entry& entry = find(name, tensor.size());
  std::ranges::copy(tensor, entry.held.values<uint8_t>().begin());
  entry.keeper.reset();
}

void StreamState::start(std::span<const Loaded> partitions, RunValues& values) {
  for (Entry& entry : entries_) {
    const std::optional<Keeper> next = keeper_among(partitions, entry);
    if (entry.keeper && next && next->executable == entry.keeper->executable) {
      values.leave_to_engine(entry.spec.name);
      continue;
    }
    entry.fetch();  // from another method
    values.provide(entry.spec.name, entry.held);
  }
}

void StreamState::advance(const index::MethodT& method, std::span<const Loaded> partitions, RunValues& values) {
  // All are copied before any changes, since one state's output may be another's input.
  std::vector<std::optional<Tensor>> outputs;
  for (size_t i = 0; const Entry& entry : entries_) {
    const TensorSpec output{method.states[i++]->output, entry.spec.type, entry.spec.shape};
    outputs.push_back(keeper_among(partitions, entry) ? std::nullopt : std::optional(values.find(output).copy()));
  }
  for (const auto& [partition, executable] : partitions) executable->commit();
  for (size_t i = 0; Entry& entry : entries_) {
    entry.keeper = keeper_among(partitions, entry);
    if (std::optional<Tensor>& output = outputs[i++]) entry.held = std::move(*output);
  }
}

void StreamState::Entry::fetch() {
  if (keeper) keeper->executable->read_kept(keeper->input, held.values<uint8_t>());
}

StreamState::Entry& StreamState::find(std::string_view name, size_t bytes) {
  const auto name_of = [](const Entry& entry) { return std::string_view(entry.spec.name); };
  const auto found = std::ranges::find(entries_, name, name_of);
  if (found == entries_.end()) {
    fail(Code::kUsage, "the package has no state '{}'; it has {}", name,
         entries_.empty() ? "none" : join(entries_, ", ", name_of));
  }
  if (bytes != found->spec.bytes())
    fail(Code::kUsage, "state {} takes {} bytes, but its buffer has {}", to_string(found->spec), found->spec.bytes(),
         bytes);
  return *found;
}

std::optional<StreamState::Keeper> StreamState::keeper_among(std::span<const Loaded> partitions, const Entry& entry) {
  for (const auto& [partition, executable] : partitions) {
    for (const uint32_t id : partition->inputs) {
      if (executable->keeps(id) && partition->values[id]->name == entry.spec.name) return Keeper{executable.get(), id};
    }
  }
  return std::nullopt;
}

}  // namespace hexane
