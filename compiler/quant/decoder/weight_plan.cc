#include "compiler/quant/decoder/weight_plan.h"

#include "compiler/models/layers.h"

namespace hexane {

using Scales = WeightFormat::Scales;

WeightPlan::WeightPlan(const Graph& graph, const Capabilities& capabilities, Preference preference,
                       std::set<ValueId> outlier_matrices)
    : graph_(graph),
      links_(graph),
      capabilities_(capabilities),
      preference_(preference),
      outlier_matrices_(std::move(outlier_matrices)) {
  int64_t weights = 0;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Value& value = graph.values[id];
    if (!value.weights || links_.readers(id).empty()) continue;
    if (value.shape.size() == 2) matrices_.push_back(id);
    // A head that rotation has untied from the embedding makes the model no larger.
    if (id == matrices_.front() || parts(id).front().name != parts(matrices_.front()).front().name)
      weights += element_count(value.shape);
  }
  // Small models lose most by 4 bits, and are quick enough with 8. With one scale for a row, any model loses much.
  constexpr int64_t kMostAtEightBits = 400 << 20;
  const bool has_blocks = capabilities.dynamic_scales || capabilities.block_weights;
  bits_ = preference.bits.value_or(has_blocks && weights * 17 / 16 > kMostAtEightBits ? 4 : 8);
}

// Where heads do not fill their blocks, the engine spaces the columns that read them out, and rounds them again.
bool WeightPlan::splits_blocks(ValueId matrix) const {
  return head_size_of(graph_, links_, links_.readers(matrix).front()->inputs[0]) % QuantisedMatrix::kBlock != 0;
}

// An error in how fast a recurrent state decays or is written lasts for many tokens, and such a matrix is tiny.
bool WeightPlan::sets_rates(ValueId matrix) const {
  const Node* split = links_.sole_reader(links_.readers(matrix).front()->outputs[0]);
  const Node* reader = split != nullptr ? links_.sole_reader(split->outputs[0]) : nullptr;
  return reader != nullptr && reader->op == Op::kGatedDeltaRule;
}

// Q4_0 is always kept, since more bits would gain nothing and it is the fastest. Otherwise the head has plain 8 bits,
// and a file's integers are kept unless the user asks for another width.
bool WeightPlan::keeps_integers(ValueId matrix, const LazyWeights::Part& part) const {
  if (has_static_scales() || part.format.bits == 0) return false;
  if (part.format == BlockFormat{4}) return true;
  if (is_head(matrix) || splits_blocks(matrix)) return part.format == BlockFormat{8};
  if (sets_rates(matrix)) return true;
  return preference_.bits.value_or(part.format.bits) == part.format.bits;
}

// The head keeps 8 bits, since 4 hurt it most. Weights that are quantised already are not made coarser unless the user
// asks.
WeightFormat WeightPlan::format(ValueId matrix, const LazyWeights::Part& part) const {
  if (capabilities_.dynamic_scales) {
    if (keeps_integers(matrix, part)) return {part.format.bits, Scales::kBlock};
    if (is_head(matrix) || splits_blocks(matrix) || sets_rates(matrix)) return {8, Scales::kBlock};
    return {part.quantised_as.empty() ? bits_ : preference_.bits.value_or(8), Scales::kBlock};
  }
  const bool fills_blocks =
      format().scales == Scales::kRow || graph_.values[matrix].shape[1] % QuantisedMatrix::kBlock == 0;
  return is_embedding(matrix) || is_head(matrix) || has_two_terms(matrix) || !fills_blocks ? WeightFormat() : format();
}

WeightFormat WeightPlan::format() const {
  if (capabilities_.dynamic_scales) return format(matrices_.at(1), parts(matrices_.at(1)).front());
  return {bits_, bits_ == 4 && preference_.blockwise.value_or(capabilities_.block_weights) ? Scales::kRowTimesBlock
                                                                                           : Scales::kRow};
}

uint64_t WeightPlan::total_bits() const {
  uint64_t bits = 0;
  for (const ValueId matrix : matrices_) {
    for (const LazyWeights::Part& part : parts(matrix))
      bits += part.rows * graph_.values[matrix].shape[1] * format(matrix, part).bits;
  }
  return bits;
}

WeightFormat WeightPlan::format(ValueId matrix) const {
  WeightFormat widest{0};
  for (const LazyWeights::Part& part : parts(matrix)) widest = std::max(widest, format(matrix, part));
  return widest;
}

std::string WeightPlan::recipe() const {
  if (capabilities_.dynamic_scales) return formatted("q{}", format().bits);
  return formatted("16a{}w{}", format().bits, format().scales == Scales::kRowTimesBlock ? "_block" : "");
}

// With static scales every matrix is measured. Otherwise the embedding, which is only looked up, and the head, which
// may be the same matrix, are left as they are.
bool WeightPlan::calibrates(ValueId matrix) const {
  const auto is_kept = [&](const LazyWeights::Part& part) { return keeps_integers(matrix, part); };
  return has_static_scales() ||
         (!is_embedding(matrix) && !is_head(matrix) && std::ranges::none_of(parts(matrix), is_kept));
}

bool WeightPlan::calibrates_any() const {
  return std::ranges::any_of(matrices_, [&](ValueId matrix) { return calibrates(matrix); });
}

std::vector<std::string> WeightPlan::notes(int arch) const {
  std::map<int, std::set<std::string>> requantised;  // types, by their new bits
  for (const ValueId matrix : matrices_) {
    for (const LazyWeights::Part& part : parts(matrix)) {
      if (part.quantised_as.empty()) continue;
      if (splits_blocks(matrix)) {
        requantised[8].insert(part.quantised_as + " o_proj");
      } else if (!keeps_integers(matrix, part)) {
        requantised[format(matrix, part).bits].insert(part.quantised_as + (is_head(matrix) ? " head" : ""));
      }
    }
  }
  std::vector<std::string> notes;
  if (has_static_scales()) {
    if (bits_ == 4 && !capabilities_.block_weights && preference_.blockwise != false) {
      notes.push_back(formatted("blockwise weights are not known to work on a v{} device{}", arch,
                                preference_.blockwise ? "" : ", so each row has one scale"));
    }
    if (!requantised.empty())
      notes.emplace_back("its quantised weights are rounded again, which loses more than starting from float would");
    return notes;
  }
  if (preference_.bits == 8 && format().bits == 4)
    notes.emplace_back("its Q4_0 weights stay as they are, since 8 bits would gain nothing");
  for (const auto& [bits, types] : requantised) {
    notes.push_back(formatted("its {} weights are requantised to {} bits{}", join(types), bits,
                              bits == 4 ? ", which loses more than starting from float would" : ""));
  }
  return notes;
}

Graph WeightPlan::uncalibrated() const {
  Graph graph = graph_;
  for (const ValueId matrix : matrices_) {
    std::vector<std::function<QuantisedMatrix()>> makers;
    std::vector<BlockFormat> formats;
    for (const LazyWeights::Part& part : parts(matrix)) {
      const auto round = [part, columns = graph.values[matrix].shape[1], format = format(matrix, part)] {
        return quantise_matrix(part.read, part.rows, columns, format);
      };
      makers.push_back(keeps_integers(matrix, part) ? part.blocks : round);
      // Calibration rounds all the parts as one.
      const int bits = (calibrates(matrix) ? format(matrix) : format(matrix, part)).bits;
      formats.push_back(keeps_integers(matrix, part) ? part.format : BlockFormat{bits});
    }
    const auto stack = [makers] {
      const auto stacked = std::make_shared<QuantisedMatrix>();
      for (const auto& make : makers) stacked->append_rows(make());
      return stacked;
    };
    graph.values[matrix].weights = std::make_shared<LazyWeights>(LazyWeights{parts(matrix), stack, formats});
    graph.values[matrix].encoding = {.scales = {}, .bits = format(matrix).bits, .is_signed = true};
  }
  return graph;
}

}  // namespace hexane
