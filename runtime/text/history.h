// Which earlier positions a language model's state can go back to. A KV cache can go back to any; but a sliding layer
// has overwritten the oldest, and recurrent state can only return to a snapshot.
#pragma once

#include <array>

#include "dsp/wire/memory.h"
#include "runtime/package/package.h"

namespace hexane::llm {

class History {
 public:
  // There is one snapshot for each of these.
  enum Purpose {
    kLatest,
    kBeforeDrafts,
    kEndOfPrompt,  // which the next turn of a chat may not go on from just as it was generated
    kSharedStart,  // such as a system prompt
    kPurposes
  };

  History(const index::LanguageModelT& model, const index::TargetT& target)
      : is_recurrent_(model.is_recurrent), window_(model.window), window_slots_(target.window_slots) {}

  // The latest position, up to this one, from which a text can go on.
  size_t reachable(size_t position) const;
  // Goes back to that, and returns it. Snapshots that were asked for and not yet taken are forgotten.
  size_t go_back(size_t position);
  // Asks for a snapshot, once a step reaches the position.
  void keep(Purpose purpose, size_t position) { wanted_[purpose] = is_recurrent_ ? position : 0; }

  // Plans a step from the latest position. It may end sooner than asked, since it takes only one snapshot on its way.
  struct Step {
    size_t start;
    size_t end;
    wire::Slots slots = {};
  };
  Step begin(size_t end);
  // Is called only if the step succeeds. One that fails leaves the latest position whole.
  void finish(const Step& step);

  // For benchmarks: takes any state for that of this position.
  void assume(size_t position) { snapshots_[kLatest].position = position; }

 private:
  struct Snapshot {
    size_t position = 0;  // which takes no slot
    uint32_t slot = 0;
  };
  static_assert(kPurposes < wire::Slots::kCount);

  uint32_t free_slot(uint32_t but = wire::Slots::kCount) const;

  const bool is_recurrent_;
  const size_t window_;
  const size_t window_slots_;
  size_t oldest_ = 0;  // of the positions that sliding layers still hold
  std::array<Snapshot, kPurposes> snapshots_ = {};
  std::array<size_t, kPurposes> wanted_ = {};
};

}  // namespace hexane::llm
