// History, against a model of an engine that remembers which text each of its slots and cached positions is of.
#include "runtime/text/history.h"

#include "tests/unit/property.h"

namespace hexane::llm {
namespace {

using Text = std::vector<uint32_t>;

class CheckingEngine {
 public:
  CheckingEngine(const index::LanguageModelT& model, size_t window_slots) : model_(model), ring_(window_slots) {}

  // A step that fails leaves what it writes spoiled.
  void run(const Text& text, const History::Step& step, bool fails) {
    const auto first = [&](size_t count) { return Text(text.begin(), text.begin() + count); };
    const auto result = [&](size_t count) { return fails ? Text() : first(count); };
    RC_ASSERT(step.start < step.end && step.slots.valid());
    if (model_.is_recurrent) {
      RC_ASSERT(step.start == 0 || slots_[step.slots.from] == first(step.start));
      if (step.slots.snapshot_tokens > 0) slots_[step.slots.snapshot] = result(step.start + step.slots.snapshot_tokens);
      slots_[step.slots.to] = result(step.end);
    }
    if (model_.window == 0) return;
    for (size_t seen = step.start - std::min<size_t>(step.start, model_.window - 1); seen < step.start; ++seen)
      RC_ASSERT(ring_[seen % ring_.size()] == first(seen + 1));
    for (size_t i = step.start; i < step.end; ++i) ring_[i % ring_.size()] = result(i + 1);
  }

 private:
  const index::LanguageModelT& model_;
  std::vector<Text> ring_;
  Text slots_[wire::Slots::kCount];
};

TEST(History, NeverGoesOnFromTheStateOfAnotherText) {
  size_t reused = 0;
  check_property(300, [&] {
    index::LanguageModelT model;
    model.is_recurrent = pick(0, 2) > 0;
    model.window = pick(0, 1) * pick(1, 12);
    const size_t most_tokens = pick(1, 6);
    index::TargetT target;
    target.window_slots = model.window + most_tokens - 1 + pick(0, 3);
    History history(model, target);
    CheckingEngine engine(model, target.window_slots);

    Text text;
    for (uint32_t turn = 0; turn < 20; ++turn) {
      const size_t shared = text.size() - std::min<size_t>(text.size(), pick(0, 1) * pick(0, 20));
      size_t position = history.go_back(shared);
      RC_ASSERT(position <= shared);
      reused += position;
      text.resize(shared);
      text.resize(shared + pick(1, 15), turn);
      for (const auto purpose : {History::kBeforeDrafts, History::kEndOfPrompt, History::kSharedStart})
        history.keep(purpose, pick(0, 1) * pick(0, text.size()));
      while (position < text.size()) {
        const History::Step step = history.begin(std::min(position + most_tokens, text.size()));
        const bool fails = pick(0, 15) == 0;
        engine.run(text, step, fails);
        if (fails) break;
        history.finish(step);
        position = step.end;
      }
      text.resize(position);
      RC_ASSERT(history.reachable(position) == position);
    }
  });
  EXPECT_GT(reused, 10000);
}

}  // namespace
}  // namespace hexane::llm
