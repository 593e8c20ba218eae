// chat_client PACKAGE PROMPT [DEVICE]: streams a reply, cancels others in both ways, and samples as the package does.
#include <cstddef>
#include <cstdio>
#include <hexane/hexane.hpp>
#include <thread>

int main(int, char** argv) try {
  hexane_options options{};
  options.device = argv[3];
  hexane::Model model(argv[1], options);
  std::printf("context: %zu\n", model.info().context_tokens);
  const hexane_message message{"user", argv[2]};
  hexane_generation generation{};
  generation.messages = &message;
  generation.message_count = 1;
  generation.max_tokens = 4;

  const auto show = [&](const char* title, auto after_three) {
    std::printf("%s:", title);
    int count = 0;
    const hexane_stop stop = model.generate(generation, [&](int32_t token, std::string_view) {
      std::printf(" %d", token);
      return ++count != 3 || after_three();
    });
    std::printf(" stop %d\n", stop);
  };
  show("whole", [] { return true; });
  show("by the handler", [] { return false; });
  show("from a thread", [&] {
    std::thread([&] { model.cancel(); }).join();
    return true;
  });
  show("again", [] { return true; });

  // A program of the first release has a shorter struct, and what lies after it is not the library's.
  generation.size = offsetof(hexane_generation, repetition_penalty);
  generation.repetition_penalty = -1;
  hexane_model* plain = nullptr;
  options.size = sizeof(options);
  if (hexane_open(argv[1], &options, &plain) != HEXANE_OK) return 1;
  hexane_default_sampling(plain, &generation);
  const hexane_status status =
      hexane_generate(plain, &generation, [](int32_t, const char*, size_t, void*) { return 1; }, nullptr, nullptr);
  std::printf("short struct: %d %d %g\n", status, generation.top_k, generation.repetition_penalty);
  hexane_close(plain);

  generation = model.default_generation();
  generation.messages = &message;
  generation.message_count = 1;
  generation.max_tokens = 24;
  generation.seed = 5;
  show("by default", [] { return true; });
  generation.messages = nullptr;
  model.generate(generation, [](auto...) { return true; });
  return 1;
} catch (const hexane::Exception& error) {
  std::printf("no prompt: %d %s\n", error.status(), error.what());
  return 0;
}
