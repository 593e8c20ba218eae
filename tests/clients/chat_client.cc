// chat_client PACKAGE PROMPT [DEVICE]: streams a reply, and cancels others in both ways.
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
  generation.messages = nullptr;
  model.generate(generation, [](auto...) { return true; });
  return 1;
} catch (const hexane::Exception& error) {
  std::printf("no prompt: %d %s\n", error.status(), error.what());
  return 0;
}
