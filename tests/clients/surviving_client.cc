// surviving_client VISION LANGUAGE: for each line of stdin, eight threads run the one package while a ninth continues a
// text with the other. It answers each with how many got the host's result.
#include <cstdio>
#include <future>
#include <hexane/hexane.hpp>
#include <string>
#include <vector>

namespace {

std::string run(hexane::Model& model) {
  const hexane_method_info& method = *model.info().methods[0];
  const std::vector<float> input(method.inputs[0]->bytes / sizeof(float), 1.5F);
  std::string output(method.outputs[0]->bytes, 0);
  model.run({{{input.data(), method.inputs[0]->bytes}}}, {{{output.data(), output.size()}}});
  return output;
}

std::string continue_text(hexane::Model& model) {
  hexane_generation generation{};
  generation.text = "the cat sat on the mat";
  generation.max_tokens = 4;
  std::string tokens;
  model.generate(generation, [&](int32_t token, std::string_view) {
    tokens += std::to_string(token) + " ";
    return true;
  });
  return tokens;
}

}  // namespace

int main(int, char** argv) try {
  hexane_options host{};
  host.device = "host";
  hexane::Model twins[] = {hexane::Model(argv[1], host), hexane::Model(argv[2], host)};
  const std::string expected[] = {run(twins[0]), continue_text(twins[1])};
  hexane::Model vision(argv[1]);
  hexane::Model language(argv[2]);
  for (char line[8]; std::fgets(line, sizeof(line), stdin) != nullptr;) {
    std::vector<std::future<bool>> results;
    results.push_back(std::async(std::launch::async, [&] { return continue_text(language) == expected[1]; }));
    while (results.size() < 9)
      results.push_back(std::async(std::launch::async, [&] { return run(vision) == expected[0]; }));
    int right = 0;
    for (auto& result : results) right += result.get();
    std::printf("%d\n", right);
    std::fflush(stdout);
  }
  return 0;
} catch (const hexane::Exception& error) {
  std::puts(error.what());
  return error.status();
}
