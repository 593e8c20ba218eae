#include "compiler/pipeline/reference.h"

#include "compiler/import/onnx/chunked_session.h"

namespace hexane {

// Unoptimised, since x86's fused 8-bit kernels can saturate.
Reference::Reference(const OnnxModel& model, std::span<const Parts> parts, const Samples& samples)
    : parts_(parts), samples_(samples) {
  const ChunkedSession source(model.reference(), {.optimise = false});
  for_each_run(
      "running the source model", parts.size(), samples, std::identity(), [&](size_t sample, size_t method, size_t) {
        const std::vector<Tensor> inputs = samples.inputs(sample, method);
        source.run(std::vector<ort::View>(inputs.begin(), inputs.end()), [&](std::span<const ort::View> results) {
          std::ranges::transform(results, std::back_inserter(outputs_[{sample, method}]), &ort::View::copy);
        });
      });
}

Tally Reference::measure(Session& session, size_t count) const {
  Tally tally;
  const Subset first(samples_, spread(count, count));
  for_each_run("measuring", parts_.size(), first, std::identity(), [&](size_t sample, size_t method, size_t) {
    const std::vector<Tensor> actual = session.run(method, samples_.inputs(sample, method));
    const std::vector<Tensor>& expected = outputs_.at({sample, method});
    for (const Part& part : parts_[method]) {
      if (!part.output || !part.is_float()) continue;
      const Shape& shape = expected[*part.output].shape();
      if (shape != actual[*part.output].shape()) {
        fail("the model makes its output '{}' {} here, and not {}; a package's shapes are static",
             session.package().index().methods[method]->outputs[*part.output]->name, to_string(shape),
             to_string(actual[*part.output].shape()));
      }
      tally.add(part, part.within(actual), part.within(expected), Pinning::kFree);
    }
  });
  return tally;
}

}  // namespace hexane
