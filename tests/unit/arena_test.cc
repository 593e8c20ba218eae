#include "compiler/engines/hvx/arena.h"

#include "tests/unit/property.h"

namespace hexane::hvx {
namespace {

TEST(Arena, ReusesMemoryWhoseLifeIsOver) {
  Arena arena(3);
  EXPECT_EQ(arena.allocate(100, {0, 1}, 250), 0);
  EXPECT_EQ(arena.allocate(100, {1, 2}, 250), 100);
  EXPECT_EQ(arena.allocate(100, {1, 1}, 250), std::nullopt);
  EXPECT_EQ(arena.allocate(100, {2, 2}, 250), 0);
  EXPECT_EQ(arena.size(), 200);
  EXPECT_EQ(arena.largest_gap(0, 250).size, 150);
  EXPECT_EQ(arena.largest_gap(1, 250).offset, 200);
}

TEST(Arena, BlocksThatLiveTogetherNeverOverlap) {
  check_property(200, [] {
    struct Block {
      uint64_t start;
      uint64_t end;
      Lifetime life;
    };
    constexpr uint32_t kSteps = 12;
    Arena arena(kSteps);
    std::vector<Block> blocks;
    for (uint32_t left = pick(1, 30); left > 0; --left) {
      const uint32_t size = pick(1, 400);
      const uint32_t limit = pick(500, 1500);
      const uint32_t first = pick(0, kSteps - 1);
      const Lifetime life{first, pick(first, kSteps - 1)};
      const std::optional<uint64_t> start = arena.allocate(size, life, limit);
      if (!start) continue;
      RC_ASSERT(*start + size <= limit);
      for (const Block& other : blocks) {
        RC_ASSERT(life.last < other.life.first || other.life.last < life.first || *start + size <= other.start ||
                  other.end <= *start);
      }
      blocks.push_back({*start, *start + size, life});
    }
  });
}

TEST(Arena, FindsWhatASearchOfEveryByteDoes) {
  check_property(200, [] {
    constexpr uint32_t kBytes = 100;
    const uint32_t steps = pick(1, 20);
    Arena arena(steps);
    std::vector<std::string> memory(steps, std::string(kBytes, '.'));
    for (uint32_t left = pick(1, 60); left > 0; --left) {
      const uint32_t size = pick(1, 12);
      const uint32_t limit = pick(kBytes / 2, kBytes);
      const uint32_t first = pick(0, steps - 1);
      const Lifetime life{first, pick(first, steps - 1)};

      Arena::Gap largest{0, 0};
      for (size_t byte = 0, run = 0; byte < limit; ++byte) {
        run = memory[first][byte] == '.' ? run + 1 : 0;
        if (run > largest.size) largest = {byte + 1 - run, run};
      }
      RC_ASSERT(arena.largest_gap(first, limit).offset == largest.offset);
      RC_ASSERT(arena.largest_gap(first, limit).size == largest.size);

      std::string during(limit, '.');
      for (size_t step = life.first; step <= life.last; ++step) {
        for (size_t byte = 0; byte < limit; ++byte) during[byte] = std::max(during[byte], memory[step][byte]);
      }
      const size_t lowest = during.find(std::string(size, '.'));
      RC_ASSERT(arena.allocate(size, life, limit).value_or(std::string::npos) == lowest);
      for (size_t step = life.first; step <= life.last && lowest != std::string::npos; ++step)
        memory[step].replace(lowest, size, size, 'x');
    }
  });
}

}  // namespace
}  // namespace hexane::hvx
