// How Attention's work is cut up. The runtime counts its reads by the same rule.
#pragma once

#include "dsp/wire/program.h"

namespace hexane::kernels {

// One chunk of a head's cache, for a batch of the queries that share it: those of each token, token after token.
struct AttentionTask {
  static constexpr uint32_t kMostQueries = 64;

  uint32_t head;
  wire::Range queries;
  uint32_t chunk;
  bool starts_batch;
};

class AttentionTasks {
 public:
  [[gnu::always_inline]] AttentionTasks(bool divides_chunks, uint32_t heads, uint32_t queries, uint32_t chunks,
                                        wire::Share share)
      : divides_chunks_(divides_chunks),
        units_(divides_chunks ? chunks : queries),
        queries_{0, queries},
        chunks_{0, chunks} {
    const auto [begin, end] = share.of(heads * units_);
    for (first_ = begin; first_ >= units_; first_ -= units_) ++next_head_;
    left_ = end - begin;
    task_.queries = queries_;
    task_.chunk = chunks - 1;
  }

  // False after the last.
  [[gnu::always_inline]] bool next(AttentionTask& task) {
    const bool starts_batch = task_.chunk + 1 == chunks_.end;
    if (starts_batch && !next_batch()) return false;
    task_.starts_batch = starts_batch;
    task_.chunk = starts_batch ? chunks_.begin : task_.chunk + 1;
    task = task_;
    return true;
  }

 private:
  static constexpr uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

  [[gnu::always_inline]] bool next_batch() {
    uint32_t first = task_.queries.end;
    if (first == queries_.end) {
      if (left_ == 0) return false;
      const wire::Range part{first_, least(first_ + left_, units_)};
      if (divides_chunks_) chunks_ = part;
      if (!divides_chunks_) queries_ = part;
      left_ -= part.end - part.begin;
      first_ = 0;
      task_.head = next_head_++;
      first = queries_.begin;
    }
    task_.queries = {first, least(first + AttentionTask::kMostQueries, queries_.end)};
    return true;
  }

  const bool divides_chunks_;
  const uint32_t units_;  // of a head: its chunks, or its queries
  wire::Range queries_;   // these two are the share's part of the current head
  wire::Range chunks_;
  uint32_t next_head_ = 0;
  uint32_t first_;  // unit of the next head
  uint32_t left_;
  AttentionTask task_ = {};
};

}  // namespace hexane::kernels
