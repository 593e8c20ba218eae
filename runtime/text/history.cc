#include "runtime/text/history.h"

#include <algorithm>

namespace hexane::llm {

size_t History::reachable(size_t position) const {
  size_t reached = is_recurrent_ ? 0 : position;
  for (const Snapshot& snapshot : snapshots_) {
    if (snapshot.position <= position) reached = std::max(reached, snapshot.position);
  }
  return oldest_ > 0 && reached + 1 < oldest_ + window_ ? 0 : reached;
}

size_t History::go_back(size_t position) {
  Snapshot latest{reachable(position)};
  for (Snapshot& snapshot : snapshots_) {
    if (snapshot.position == latest.position) latest = snapshot;
    if (snapshot.position > latest.position) snapshot = {};
  }
  snapshots_[kLatest] = latest;
  wanted_ = {};
  if (latest.position == 0) oldest_ = 0;
  return latest.position;
}

uint32_t History::free_slot(uint32_t but) const {
  uint32_t slot = 0;
  const auto holds_it = [&](const Snapshot& snapshot) { return snapshot.position > 0 && snapshot.slot == slot; };
  while (slot == but || std::ranges::any_of(snapshots_, holds_it)) ++slot;
  return slot;
}

History::Step History::begin(size_t end) {
  const Snapshot latest = snapshots_[kLatest];
  const auto first_wanted_after = [&](size_t position) {
    size_t first = end;
    for (const size_t wanted : wanted_) first = wanted > position ? std::min(first, wanted) : first;
    return first;
  };
  const size_t middle = first_wanted_after(latest.position);
  Step step{latest.position, first_wanted_after(middle)};
  if (window_ > 0) oldest_ = std::max(oldest_, step.end - std::min(step.end, window_slots_));
  if (!is_recurrent_) return step;

  // A snapshot that is about to be replaced gives up its slot.
  for (size_t purpose = 0; purpose < kPurposes; ++purpose) {
    if (wanted_[purpose] > 0 && wanted_[purpose] >= step.start && wanted_[purpose] <= step.end)
      snapshots_[purpose] = latest;
  }
  step.slots = {latest.slot, free_slot()};
  if (middle < step.end) {
    step.slots.snapshot = free_slot(step.slots.to);
    step.slots.snapshot_tokens = middle - step.start;
  }
  return step;
}

void History::finish(const Step& step) {
  snapshots_[kLatest] = {step.end, step.slots.to};
  for (size_t purpose = 0; purpose < kPurposes; ++purpose) {
    const size_t position = wanted_[purpose];
    if (position > step.start && position <= step.end)
      snapshots_[purpose] = {position, position < step.end ? step.slots.snapshot : step.slots.to};
  }
}

}  // namespace hexane::llm
