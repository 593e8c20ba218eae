// cpp_client PACKAGE [DEVICE]: two models in one process, from a file and from memory and each shared by two threads,
// must all give the host's answer.
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <future>
#include <hexane/hexane.hpp>
#include <vector>

namespace {

std::vector<float> run(hexane::Model& model) {
  const hexane_method_info& method = *model.info().methods[0];
  std::vector<float> input(method.inputs[0]->bytes / sizeof(float));
  for (size_t i = 0; i < input.size(); ++i) input[i] = static_cast<float>(i % 7) - 3;
  std::vector<float> output(method.outputs[0]->bytes / sizeof(float));
  model.run({{{input.data(), method.inputs[0]->bytes}}}, {{{output.data(), method.outputs[0]->bytes}}});
  input[0] = NAN;
  std::vector<float> doubtful(output.size());
  const auto warnings =
      model.run_checked({{{input.data(), method.inputs[0]->bytes}}}, {{{doubtful.data(), method.outputs[0]->bytes}}});
  if (warnings.at(0).kind != HEXANE_WARNING_NOT_FINITE) std::puts("the NaN was missed");
  return output;
}

}  // namespace

int main(int, char** argv) try {
  hexane_options options{};
  options.device = "host";
  hexane::Model host(argv[1], options);
  const std::vector<float> expected = run(host);

  options.device = argv[2];
  hexane::Model first(argv[1], options);
  std::ifstream file(std::filesystem::path(reinterpret_cast<const char8_t*>(argv[1])), std::ios::binary);
  const std::vector<char> package(std::istreambuf_iterator<char>(file), {});
  hexane::Model second(std::as_bytes(std::span(package)), options);
  std::vector<std::future<std::vector<float>>> results;
  for (hexane::Model* model : {&first, &second, &first, &second})
    results.push_back(std::async(std::launch::async, run, std::ref(*model)));
  int equal = 0;
  for (auto& result : results) equal += result.get() == expected;
  std::printf("%d of %zu equal\n", equal, results.size());
  return 0;
} catch (const hexane::Exception& error) {
  std::puts(error.what());
  return error.status();
}
