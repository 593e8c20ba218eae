#include "compiler/pipeline/input_statistics.h"

#include "runtime/package/ranges.h"

namespace hexane {
namespace {

class InputObserver {
 public:
  void add(const Tensor& tensor) {
    const Extent extent = extent_of(tensor);
    all_ = {all_.finite.joined(extent.finite), all_.nans + extent.nans, all_.infinities + extent.infinities};
    if (extent.finite.peak() > 0) least_peak_ = std::min(least_peak_, extent.finite.peak());
  }

  std::unique_ptr<index::InputStatisticsT> statistics() const {
    auto result = std::make_unique<index::InputStatisticsT>();
    if (all_.finite.span() >= 0) {
      result->low = all_.finite.low;
      result->high = all_.finite.high;
    }
    result->least_peak = std::min(least_peak_, all_.finite.peak());
    result->has_nans = all_.nans > 0;
    result->has_infinities = all_.infinities > 0;
    return result;
  }

 private:
  Extent all_;
  double least_peak_ = HUGE_VAL;
};

}  // namespace

void record_input_statistics(const CalibrationData& data, index::IndexT& index) {
  std::map<std::string, InputObserver> observers;  // by name, since the methods differ only in their shapes
  data.for_each_input(index, [&](const std::string& name, const Tensor& tensor) { observers[name].add(tensor); });
  for (const auto& method : index.methods) {
    for (const auto& input : method->inputs) {
      if (observers.contains(input->name)) input->statistics = observers.at(input->name).statistics();
    }
  }
}

}  // namespace hexane
