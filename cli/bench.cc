// `bench`: measures a package, and reports each node's cost as a table, as JSON or as a timeline.
#include <chrono>

#include "cli/commands.h"
#include "runtime/base/log.h"
#include "runtime/text/context.h"

namespace hexane::cli {
namespace {

constexpr FileKind kTimelineFile{"a timeline of Hexane's", R"({"displayTimeUnit":)"};

struct Benchmark {
  std::string name = {};  // of a language model's phase
  size_t tokens = 0;
  Profile profile = {};
  std::optional<double> milliseconds = {};  // none on an emulator

  // One entry for each node, summed over steps and methods.
  std::vector<Profile::Entry> nodes() const {
    std::vector<Profile::Entry> sums;
    std::map<std::string_view, size_t> places;
    for (const Profile::Entry& entry : profile.nodes) {
      const auto [place, is_new] = places.emplace(entry.node->name, sums.size());
      (is_new ? sums.emplace_back(Profile::Entry{entry.node, 0}) : sums[place->second]).add(entry);
    }
    return sums;
  }

  // The sum over the nodes, but with whole calls' packets. Those between commands are spread evenly over the threads.
  Profile::Entry total() const {
    Profile::Entry sum{nullptr};
    for (const Profile::Entry& entry : profile.nodes) sum.add(entry);
    if (sum.busiest_packets && sum.packets && profile.packets)
      *sum.busiest_packets += (*profile.packets - *sum.packets) / std::max(profile.threads, 1);
    sum.packets = profile.packets;
    return sum;
  }
};

// Times `work`, less the transfers to and from a remote device, which `work` records in the profile.
double milliseconds_of(const Profile& profile, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() -
         profile.transport_milliseconds;
}

bool is_emulated(const Session& session) {
  return session.device().kind == Device::Kind::kSim && session.engine().uses_npu;
}

// The kernels do the same work whatever the data, so zeros serve. The first run starts threads and warms caches.
Benchmark measure(Session& session, size_t method) {
  std::vector<Tensor> inputs;
  for (const TensorSpec& spec : specs_of(session.package().index().methods[method]->inputs))
    inputs.emplace_back(spec.type, spec.shape);
  Benchmark result;
  session.run(method, inputs, &result.profile);
  if (result.profile.packets || is_emulated(session)) return result;

  constexpr int kRuns = 5;
  double total = 0;
  for (int i = 0; i < kRuns; ++i)
    total += milliseconds_of(result.profile = {}, [&] { session.run(method, inputs, &result.profile); });
  result.milliseconds = total / kRuns;
  return result;
}

// Measures a language model's two phases: prefill of a prompt, then decode, a token at a time.
std::vector<Benchmark> measure_text(Session& session, const BenchArguments& arguments) {
  if (!arguments.method.empty())
    fail(Code::kUsage, "for a language model, -p and -n choose what is measured, not --method");
  llm::Context context(session);
  const size_t generated = arguments.tokens.value_or(std::min<size_t>(4, context.capacity() / 2));
  const size_t prompt = arguments.prompt_tokens.value_or(std::min<size_t>(128, context.capacity() / 2));
  const size_t depth = arguments.depth;
  context.require_room(depth + prompt + generated, "the prompt, with its reply,");
  const std::vector<llm::Token> text(depth + prompt + generated);
  if (!is_emulated(session)) context.evaluate(std::span(text).first(std::min<size_t>(text.size(), 1)), {});
  context.assume(std::span(text).first(depth));

  std::vector<Benchmark> phases{{"prefill", prompt}, {"decode", generated}};
  phases[0].milliseconds = milliseconds_of(phases[0].profile, [&] {
    if (prompt > 0) context.evaluate(std::span(text).first(depth + prompt), {.profile = &phases[0].profile});
  });
  phases[1].milliseconds = milliseconds_of(phases[1].profile, [&] {
    for (size_t size = depth + prompt + 1; size <= text.size(); ++size)
      context.evaluate(std::span(text).first(size), {.profile = &phases[1].profile});
  });
  for (Benchmark& phase : phases) {
    if (is_emulated(session) || phase.profile.packets) phase.milliseconds.reset();
    if (is_emulated(session) && phase.tokens == 0) phase.profile.packets = 0;
  }
  return phases;
}

std::optional<double> ratio(Profile::Count part, Profile::Count whole) {
  if (part.value_or(0) == 0 || whole.value_or(0) == 0) return std::nullopt;
  return static_cast<double>(*part) / static_cast<double>(*whole);
}

std::string tenths(std::optional<double> value) { return value ? formatted("{:.1f}", *value) : ""; }
std::string percent(std::optional<double> share) { return share ? formatted("{:.0f}%", 100 * *share) : ""; }
std::string count_text(Profile::Count count) { return count ? formatted("{}", *count) : ""; }
std::string size_of(Profile::Count bytes) { return bytes.value_or(0) > 0 ? format_bytes(*bytes) : ""; }

// Prints the nodes' costs, without the columns that are empty on this device.
void print_nodes(const Benchmark& result) {
  std::vector<std::vector<std::string>> rows{{"Node", "Type", "MACs", "packets", "MACs/packet", "Of ceiling", "Busiest",
                                              "cycles", "MACs/cycle", "Microseconds", "DDR read", "DDR written"}};
  for (const Profile::Entry& entry : result.nodes()) {
    rows.push_back({entry.node->name, entry.node->type, count_text(entry.macs), count_text(entry.packets),
                    tenths(ratio(entry.macs, entry.packets)), percent(ratio(entry.least_packets, entry.packets)),
                    percent(ratio(entry.busiest_packets, entry.packets)), count_text(entry.cycles),
                    tenths(ratio(entry.macs, entry.cycles)), tenths(ratio(entry.nanoseconds, 1000)),
                    size_of(entry.ddr_read), size_of(entry.ddr_written)});
  }
  for (size_t column = rows[0].size(); column-- > 2;) {
    if (std::ranges::count(rows, "", [&](const auto& row) { return row[column]; }) + 1 < std::ssize(rows)) continue;
    for (auto& row : rows) row.erase(row.begin() + static_cast<ptrdiff_t>(column));
  }
  print_table("<<" + std::string(rows[0].size() - 2, '>'), rows);
  print("");
}

std::string summary(const Benchmark& result) {
  const Profile& profile = result.profile;
  const Profile::Entry total = result.total();
  if (profile.packets) {
    return formatted(
        "{} MACs in {} packets, over {}: {:.1f} MACs per packet, {:.0f}% of the ceiling; the busiest thread does "
        "{:.1f}%",
        total.macs, *profile.packets, plural(profile.threads, "thread"), ratio(total.macs, total.packets).value_or(0),
        100 * ratio(total.least_packets, total.packets).value_or(0),
        100 * ratio(total.busiest_packets, total.packets).value_or(0));
  }
  if (!result.milliseconds) {
    return formatted("{} MACs in {} cycles, as Qualcomm's emulator counts them; a device's will differ", total.macs,
                     profile.cycles.value_or(0));
  }
  const double rate = 1000 * static_cast<double>(result.tokens) / *result.milliseconds;
  return formatted("{} MACs in {:.2f} ms{}", total.macs, *result.milliseconds,
                   result.tokens > 0 ? formatted(": {:.1f} tokens a second", rate) : "");
}

Json cost_json(const Profile::Entry& entry) {
  return {{"macs", entry.macs},
          {"packets", or_null(entry.packets)},
          {"cycles", or_null(entry.cycles)},
          {"milliseconds", or_null(ratio(entry.nanoseconds, 1'000'000))},
          {"ceiling_share", or_null(ratio(entry.least_packets, entry.packets))},
          {"busiest_share", or_null(ratio(entry.busiest_packets, entry.packets))},
          {"ddr_read_bytes", or_null(entry.ddr_read)},
          {"ddr_written_bytes", or_null(entry.ddr_written)}};
}

Json benchmark_json(const Benchmark& result) {
  Json all = {{"threads", result.profile.threads}};
  all.update(cost_json(result.total()));
  all.update({{"cycles", or_null(result.profile.cycles)},
              {"milliseconds", or_null(result.milliseconds)},
              {"ops", Json::array()}});
  for (const Profile::Entry& entry : result.nodes())
    all["ops"].emplace_back(Json{{"name", entry.node->name}, {"type", entry.node->type}}).update(cost_json(entry));
  return all;
}

// The phases as one inference.
Benchmark total_of(std::span<const Benchmark> phases) {
  Benchmark total;
  for (const Benchmark& phase : phases) {
    std::ranges::copy(phase.profile.nodes, std::back_inserter(total.profile.nodes));
    total.profile.threads = std::max(total.profile.threads, phase.profile.threads);
    Profile::add(total.profile.packets, phase.profile.packets);
    if (phase.milliseconds) total.milliseconds = total.milliseconds.value_or(0) + *phase.milliseconds;
  }
  return total;
}

Json name_event(const char* what, int thread, const std::string& name) {
  return {{"ph", "M"}, {"name", what}, {"pid", 1}, {"tid", thread}, {"args", {{"name", name}}}};
}

// In Chrome's trace event format. Fails if the profile has no spans.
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

}  // namespace

void bench(const BenchArguments& arguments, bool json) {
  if (!arguments.trace.empty()) check_output(arguments.trace, kTimelineFile);
  DeviceOptions options = arguments.device;
  options.profile = true;
  Session session = device::open_session(arguments.package, options);
  const index::IndexT& index = session.package().index();
  const size_t method = arguments.method.empty() ? 0 : session.package().find_method(arguments.method);
  if (!index.language_model && (arguments.prompt_tokens || arguments.tokens || arguments.depth > 0))
    log::note("this is no language model, so -p, -n and -d have no effect");
  const std::vector<Benchmark> phases =
      index.language_model ? measure_text(session, arguments) : std::vector<Benchmark>();
  const Benchmark result = index.language_model ? total_of(phases) : measure(session, method);
  report_placement(session, method);
  if (!arguments.trace.empty()) write_timeline(arguments.trace, session.engine(), result, phases);

  if (!json) {
    print_nodes(result);
    for (const Benchmark& phase : phases) {
      if (phase.tokens > 0) print("{} of {}: {}", phase.name, plural(phase.tokens, "token"), summary(phase));
    }
    if (phases.empty()) print_line(summary(result));
    return;
  }
  Json all = {{"device", name_of(session.device())},
              {"soc", session.device().soc.name},
              {"engine", session.target().engine},
              {"method", index.methods[method]->name}};
  all.update(benchmark_json(result));
  for (const Benchmark& phase : phases) (all[phase.name] = benchmark_json(phase))["tokens"] = phase.tokens;
  print_json(all);
}

}  // namespace hexane::cli
