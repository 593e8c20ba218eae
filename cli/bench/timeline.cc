// Writes each thread's work on each command as a timeline.
#include "cli/bench/benchmark.h"

namespace hexane::cli {
namespace {

Json name_event(const char* what, int thread, const std::string& name) {
  return {{"ph", "M"}, {"name", what}, {"pid", 1}, {"tid", thread}, {"args", {{"name", name}}}};
}

}  // namespace

void write_timeline(const Path& file, const Engine& engine, const Benchmark& total, std::span<const Benchmark> phases) {
  Profile::Entry all{nullptr};
  for (const Profile::Entry& entry : total.profile.nodes) all.add(entry);
  if (!all.packets && !all.nanoseconds)
    fail(Code::kUsage, "there is nothing to trace: --trace needs the hvx engine, on sim or on a device, and some work");

  // The format has only times, so a packet is written as a nanosecond.
  const char* const unit = all.packets ? "packets" : "cycles";
  const double microseconds = all.packets ? 1e-3
                                          : 1e-3 * static_cast<double>(*all.nanoseconds) /
                                                static_cast<double>(std::max<uint64_t>(all.cycles.value_or(1), 1));
  Json events = Json::array({name_event("process_name", 0, all.packets ? "Simulated DSP: 1 ns is one packet" : "DSP")});
  for (int thread = 1; thread <= total.profile.threads; ++thread)
    events.push_back(name_event("thread_name", thread, formatted("share {}", thread)));
  for (uint64_t origin = 0; const Benchmark& phase : phases.empty() ? std::span(&total, 1) : phases) {
    for (const Profile::Entry& entry : phase.profile.nodes) {
      for (const Profile::Span& span : entry.spans) {
        events.push_back({{"ph", "X"},
                          {"name", entry.node->name},
                          {"cat", engine.kernel_name(span.opcode)},
                          {"pid", 1},
                          {"tid", span.thread + 1},
                          {"ts", static_cast<double>(origin + span.start) * microseconds},
                          {"dur", span.length * microseconds},
                          {"args", {{"type", entry.node->type}, {unit, span.length}}}});
      }
    }
    origin += phase.profile.clock;
  }
  const std::string text = Json{{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}}.dump(
      -1, ' ', true, Json::error_handler_t::replace);
  write_output(file, kTimelineFile, std::array{bytes_of(text)});
}

}  // namespace hexane::cli
