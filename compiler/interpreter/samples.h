// The samples that a model is calibrated and evaluated on, and how many of them a budget of work allows.
#pragma once

#include <set>

#include "compiler/ir/graph.h"
#include "runtime/base/error.h"

namespace hexane {

// The inputs of some runs. They are read when they are needed, so memory does not grow with their number.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual size_t size() const = 0;
  virtual bool fits(size_t /*sample*/, size_t /*method*/) const { return true; }
  // Whether the method has no samples of its own, and so gets the others', cropped or repeated.
  virtual bool are_borrowed(size_t /*method*/) const { return false; }
  // These two are for a model with state: whether a sample is the step after the one before it, and whether it is only
  // there to lead up to others, and is not evaluated itself.
  virtual bool follows(size_t /*sample*/) const { return false; }
  virtual bool is_lead_in(size_t /*sample*/) const { return false; }
  virtual std::vector<Tensor> inputs(size_t sample, size_t method) const = 0;
  virtual std::string origin(size_t sample) const = 0;
  virtual void show_progress(std::string_view /*activity*/, size_t /*done*/, size_t /*total*/) const {}

  // The samples that fit the method.
  std::vector<size_t> fitting(size_t method) const;
  // The samples of each run of steps that follow one another.
  std::vector<std::vector<size_t>> sequences() const;
};

struct StoredSamples : Samples {
  size_t size() const override { return tensors.size(); }
  std::vector<Tensor> inputs(size_t sample, size_t) const override { return tensors[sample]; }
  std::string origin(size_t sample) const override { return formatted("run {}", sample + 1); }

  std::vector<std::vector<Tensor>> tensors;  // for each sample
};

// `count` of the numbers below `total`, evenly spread.
std::vector<size_t> spread(size_t count, size_t total);

// Some of the samples, which must outlive the subset.
class Subset : public Samples {
 public:
  Subset(const Samples& all, std::vector<size_t> chosen, std::set<size_t> lead_ins = {})
      : all_(&all), chosen_(std::move(chosen)), lead_ins_(std::move(lead_ins)) {}
  Subset(const Samples& all, size_t most) : Subset(all, spread(most, all.size())) {}

  size_t size() const override { return chosen_.size(); }
  bool fits(size_t sample, size_t method) const override { return all_->fits(chosen_[sample], method); }
  bool follows(size_t sample) const override {
    return sample > 0 && chosen_[sample - 1] + 1 == chosen_[sample] && all_->follows(chosen_[sample]);
  }
  bool is_lead_in(size_t sample) const override {
    return lead_ins_.contains(chosen_[sample]) || all_->is_lead_in(chosen_[sample]);
  }
  std::vector<Tensor> inputs(size_t sample, size_t method) const override {
    return all_->inputs(chosen_[sample], method);
  }
  std::string origin(size_t sample) const override { return all_->origin(chosen_[sample]); }
  void show_progress(std::string_view activity, size_t done, size_t total) const override {
    all_->show_progress(activity, done, total);
  }

 private:
  const Samples* all_;
  std::vector<size_t> chosen_;
  std::set<size_t> lead_ins_;
};

// Visits each sample with each method that it fits, and with what `load` gives for that method.
void for_each_run(std::string_view activity, size_t methods, const Samples& samples, auto load, auto visit) {
  const size_t total = methods * samples.size();
  for (size_t method = 0; method < methods; ++method) {
    const std::vector<size_t> fitting = samples.fitting(method);
    if (fitting.empty()) continue;
    const auto& loaded = load(method);
    for (const size_t sample : fitting) {
      samples.show_progress(activity, method * samples.size() + sample, total);
      within(samples.origin(sample), [&] { visit(sample, method, loaded); });
    }
  }
  if (total > 0) samples.show_progress(activity, total, total);
}

// What running the methods once costs, in multiplications. Budgets are in these rather than in seconds, so that the
// same input always gives the same package.
double work_of(std::span<const Graph> methods);

// How many times `work` fits into a budget, within limits.
size_t affordable(double budget, double work, size_t least, size_t most);

}  // namespace hexane
