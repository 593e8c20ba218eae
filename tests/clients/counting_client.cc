// counting_client PACKAGE: prints how often libhexane allocates before each token of a reply.
#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <hexane/hexane.hpp>

namespace {

bool is_counting = false;
int allocations = 0;

// The simulator stands for the driver, whose allocations are not ours.
bool is_in_simulator() {
  void* frames[64];
  return std::any_of(frames, frames + backtrace(frames, std::size(frames)), [](void* frame) {
    Dl_info place{};
    return dladdr(frame, &place) != 0 && std::string_view(place.dli_fname).ends_with("libcdsprpc.so");
  });
}

}  // namespace

[[gnu::visibility("default")]] void* operator new(size_t bytes) {
  if (is_counting && !is_in_simulator()) ++allocations;
  return std::malloc(bytes);
}
[[gnu::visibility("default")]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::visibility("default")]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }

int main(int, char** argv) try {
  hexane::Model model(argv[1]);
  hexane_generation generation{};
  generation.text = "the cat the cat the";
  generation.max_tokens = 16;
  generation.temperature = 2;
  is_counting = true;
  model.generate(generation, [](auto...) {
    std::printf("%d\n", allocations);
    allocations = 0;
    return true;
  });
} catch (const hexane::Exception& error) {
  return std::fputs(error.what(), stderr), 1;
}
