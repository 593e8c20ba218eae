#include "device/checks/self_test.h"

#include "device/checks/random_steps.h"

namespace hexane::device {

std::vector<uint8_t> run_in(hvx::Processor& processor, const wire::Command& command, const wire::Scene& scene) {
  const hvx::Program program{.commands = {&command, 1},
                             .input_bytes = static_cast<uint32_t>(scene.input.size()),
                             .output_bytes = scene.output_bytes,
                             .step = scene.step};
  const hvx::Processor::Buffers buffers = processor.prepare(program);
  std::ranges::copy(scene.input, buffers.input.begin());
  std::ranges::fill(buffers.output, 0xa5);
  std::ranges::copy(scene.start_of_output, buffers.output.begin());
  processor.run(program, false);
  return {buffers.output.begin(), buffers.output.end()};
}

SelfTest self_test(const Device& device) {
  const std::unique_ptr<hvx::Processor> dsp = hvx::make_dsp_processor(device);
  const std::unique_ptr<hvx::Processor> twin = hvx::make_host_processor(1);
  SelfTest result{.cases = 10};
  const auto test = [&](wire::Command (*make)(wire::Scene&)) {
    ++result.kernels;
    for (size_t i = 0; i < result.cases; ++i) {
      wire::Scene scene;
      const wire::Command command = make(scene);
      if (run_in(*dsp, command, scene) != run_in(*twin, command, scene)) return result.wrong.push_back(command.opcode);
    }
  };
  [&]<typename... Kind>(wire::KindList<Kind...>) {
    (test([](wire::Scene& scene) { return wire::Command::from(any(Kind{}, scene)); }), ...);
  }(wire::Kinds{});
  return result;
}

}  // namespace hexane::device
