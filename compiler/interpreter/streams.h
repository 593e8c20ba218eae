// Samples of a model whose outputs feed its next run.
#pragma once

#include <map>

#include "compiler/interpreter/samples.h"

namespace hexane {

// The user's samples lack the tied inputs. These have them, as the float model leaves them after the steps before.
class Streams : public Samples {
 public:
  // The steps must outlive it.
  Streams(const Samples& steps, std::span<const Graph> methods);

  size_t size() const override { return steps_.size(); }
  bool fits(size_t sample, size_t method) const override { return steps_.fits(sample, method); }
  bool are_borrowed(size_t method) const override { return steps_.are_borrowed(method); }
  bool follows(size_t sample) const override { return steps_.follows(sample); }
  std::vector<Tensor> inputs(size_t sample, size_t method) const override;
  std::string origin(size_t sample) const override { return steps_.origin(sample); }
  void show_progress(std::string_view activity, size_t done, size_t total) const override {
    steps_.show_progress(activity, done, total);
  }

  void note_growing_states(const Graph& graph) const;

 private:
  const Samples& steps_;
  std::vector<std::map<size_t, Tensor>> states_;  // for each step, by the input's position
};

// Closes the loop for a model that is being evaluated, so that its errors build up as they would in use.
class Feedback {
 public:
  explicit Feedback(const Samples& samples) : samples_(samples) {}

  // These go by ties' numbers. `state` is empty unless the sample follows the one that was last kept.
  void keep(size_t sample, std::vector<Tensor> state) { last_.emplace(sample, std::move(state)); }
  std::span<const Tensor> state(size_t sample) const {
    const bool goes_on = last_ && last_->first + 1 == sample && samples_.follows(sample);
    return goes_on ? last_->second : std::span<const Tensor>();
  }

 private:
  const Samples& samples_;
  std::optional<std::pair<size_t, std::vector<Tensor>>> last_;
};

}  // namespace hexane
