#include "runtime/engines/hvx/stepper.h"

#include <cmath>
#include <cstring>

#include "runtime/engines/hvx/costs.h"
#include "runtime/engines/hvx/splicer.h"
#include "runtime/engines/hvx/stored.h"

namespace hexane::hvx {
namespace {

uint32_t pitch_of(const index::RowsT& rows) { return wire::Rows{{}, rows.blocks}.pitch(); }

}  // namespace

void Stepper::run(const Executable::Step& step, Processor& processor, std::vector<float>& logits) {
  program_ = stored_;
  program_.step = {step.position, static_cast<uint32_t>(step.tokens.size()), step.logits};
  require(program_.step.valid() && step.tokens.size_bytes() <= program_.input_bytes && partition_.outputs.size() == 1);
  program_.output_bytes = 0;
  results_.clear();
  reserve(partition_.outputs[0]);
  if (step.visit) add_probes();

  const Processor::Buffers buffers = processor.prepare(program_);
  std::ranges::copy(bytes_of(step.tokens), buffers.input.begin());
  const Measurement measurement = processor.run(program_, step.profile != nullptr);
  read(results_.front(), buffers.output, logits);
  if (step.visit) {
    for (std::vector<float> numbers; const Result& result : results_) {
      const index::ValueT& value = *partition_.values[result.value];
      read(result, buffers.output, numbers);
      step.visit(result.value, {DataType::kFloat32, {rows_of(value), value.shape.back()}, bytes_of(numbers)});
    }
  } else if (step.profile != nullptr) {
    record(partition_, program_, measurement, *step.profile, [&](const index::NodeT& node) {
      const index::ValueT& value = *partition_.values[node.outputs.at(0)];
      return value.rows ? step_macs(partition_, node, step.position, rows_of(value)) : 0;
    });
  }
}

uint32_t Stepper::rows_of(const index::ValueT& value) const { return program_.step.rows(value.rows->for_logits); }

// Returns its bytes.
uint32_t Stepper::reserve(uint32_t value) {
  const index::ValueT& entry = *partition_.values[value];
  require(entry.rows && entry.rows->blocks < wire::kMaxBufferBytes / wire::kVectorBytes && !entry.shape.empty());
  int64_t width = 0;
  for (const index::Run& run : entry.rows->runs) {
    require(uint64_t{run.start()} + run.length() <= uint64_t{entry.rows->blocks} * wire::kBlock);
    width += run.length();
  }
  const uint64_t bytes = wire::product(rows_of(entry), pitch_of(*entry.rows));
  require(width == entry.shape.back() && width <= int64_t{entry.rows->blocks} * wire::kBlock);
  if (program_.output_bytes + bytes > wire::kMaxBufferBytes)
    fail("the results of {} tokens take over 1 GB", program_.step.tokens);
  results_.push_back({value, program_.output_bytes});
  program_.output_bytes += bytes;
  return bytes;
}

void Stepper::add_probes() {
  Splicer splicer{program_.commands};
  for (const auto& node : partition_.nodes) {
    splicer.run_to(node->commands_end);
    const uint32_t id = node->outputs.at(0);
    const index::RowsT* rows = partition_.values[id]->rows.get();
    if (rows == nullptr || id == partition_.outputs[0]) continue;
    const wire::Address end{wire::kOutput, program_.output_bytes};
    if (const uint32_t bytes = reserve(id); bytes > 0) splicer.copy({rows->buffer, rows->offset}, end, bytes);
  }
  program_.commands = probed_ = std::move(splicer.commands);
}

void Stepper::read(const Result& result, Bytes output, std::vector<float>& numbers) const {
  const index::ValueT& value = *partition_.values[result.value];
  numbers.resize(rows_of(value) * value.shape.back());
  float* next = numbers.data();
  for (uint32_t row = 0; row < rows_of(value); ++row) {
    const auto* words = reinterpret_cast<const int32_t*>(&output[result.offset + row * pitch_of(*value.rows)]);
    // Finite, whatever the DSP wrote.
    const float unit = std::ldexp(1.0F, std::clamp(words[0], -126, 90));
    for (const index::Run& run : value.rows->runs) {
      const std::span integers(words + wire::kLanes + run.start(), run.length());
      next = std::ranges::transform(integers, next, [&](int32_t x) { return static_cast<float>(x) * unit; }).out;
    }
  }
}

}  // namespace hexane::hvx
