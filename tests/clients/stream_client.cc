// stream_client PACKAGE DEVICE: a model with a 64x48 NV12 camera and a state of three numbers, which it also gives.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <hexane/hexane.hpp>
#include <optional>

namespace {

constexpr size_t kPitch = 80;
constexpr size_t kChromaOffset = 66 * kPitch;
constexpr size_t kBytes = 100 * kPitch;
constexpr int64_t kStrides[] = {kPitch, 1};

hexane_binding white_frame(const hexane_buffer& buffer) {
  auto* const bytes = static_cast<uint8_t*>(buffer.data);
  std::fill_n(bytes, kBytes, 0);
  for (size_t row = 0; row < 48; ++row) std::fill_n(bytes + row * kPitch, 64, 255);
  for (size_t row = 0; row < 24; ++row) std::fill_n(bytes + kChromaOffset + row * kPitch, 64, 128);
  return {bytes, kBytes, kStrides, kChromaOffset, 0};
}

void attempt(const auto& action) try { action(); } catch (const hexane::Exception& error) {
  std::printf("%d %s\n", error.status(), error.what());
}

}  // namespace

int main(int, char** argv) try {
  hexane_options options{};
  options.device = argv[2];
  std::optional<hexane::Model> model(std::in_place, argv[1], options);
  const hexane_camera_info& camera = *model->info().methods[0]->inputs[0]->camera;
  const hexane_tensor_info& result = *model->info().methods[0]->outputs[0];
  std::printf("camera: %d %ux%u, %ux%u at %u,%u\n", camera.format, camera.width, camera.height, camera.target.width,
              camera.target.height, camera.target.left, camera.target.top);
  std::printf("state: %s %zu\n", model->info().states[0]->name, model->info().states[0]->bytes);

  const hexane::Buffer buffer = model->allocate_buffer(kBytes);
  const std::array frame{white_frame(*buffer)};
  std::array<float, 3> sums{};
  const std::array output{hexane_binding{sums.data(), sizeof(sums), nullptr, 0, 0}};
  model->execute(frame, output);
  std::printf("allocated: %.2f\n", sums[1]);
  std::array<uint16_t, 3> codes{};
  model->submit(frame, {{{codes.data(), sizeof(codes), nullptr, 0, 1}}}).wait();
  std::printf("quantised: %.2f\n", static_cast<float>(codes[1] - result.zero_point) * result.scale);

  model->read_state("sum", std::as_writable_bytes(std::span(sums)));
  std::printf("read: %.2f\n", sums[1]);
  model->reset_state();
  model->write_state("sum", std::as_bytes(std::span(sums)));
  model->execute(frame, output);
  std::printf("written: %.2f\n", sums[1]);
  hexane_request hurried{};
  hurried.timeout_ms = 1e-6;
  try {
    model->submit(frame, output, hurried).wait();
  } catch (const hexane::Exception& error) {
    std::printf("late: %d\n", error.status());
  }
  model->reset_state();
  model->execute(frame, output);
  std::printf("reset: %.2f\n", sums[1]);

  const int fd = memfd_create("camera", 0);
  if (ftruncate(fd, kBytes) != 0) return 1;
  hexane::Buffer imported = model->import_buffer(fd);
  close(fd);
  hexane::Job job = model->submit({{white_frame(*imported)}}, output);
  imported.reset();
  job.wait();
  std::printf("imported: %.2f\n", sums[1]);

  constexpr int64_t kTooNarrow[] = {63, 1};
  auto* const bytes = static_cast<uint8_t*>(buffer->data);
  for (const hexane_binding& bad : {hexane_binding{bytes, kBytes, kTooNarrow, 0, 0},
                                    {bytes, 7183, kStrides, kChromaOffset, 0},
                                    {bytes + 1000, kBytes, kStrides, kChromaOffset, 0},
                                    {bytes, kBytes, kStrides, 0, 1}})
    attempt([&] { model->submit({&bad, 1}, output); });
  attempt([&] { model->read_state("y", std::as_writable_bytes(std::span(sums))); });

  std::array<hexane::Job, 8> jobs;
  for (hexane::Job& each : jobs) each = model->submit(frame, output);
  model.reset();
  if (std::ranges::all_of(jobs, &hexane::Job::is_done)) std::puts("closed: every job has ended");
  return 0;
} catch (const hexane::Exception& error) {
  std::puts(error.what());
  return error.status();
}
