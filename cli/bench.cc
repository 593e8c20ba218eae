#include <chrono>

#include "cli/commands.h"
#include "cli/json.h"
#include "runtime/base/log.h"
#include "runtime/llm/context.h"

namespace hexane::cli {
namespace {

struct Result {
  std::string name = {};  // of a language model's phase
  size_t tokens = 0;
  Profile profile = {};
  uint64_t macs = 0;
  std::optional<double> milliseconds = {};  // never of an emulator
};

// Less the time that the work, which adds to the profile, spends on its way to another machine.
double milliseconds_of(const Profile& profile, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() -
         profile.transport_milliseconds;
}

bool is_emulated(const Session& session) {
  return session.device().kind == Device::Kind::kSim && session.target().engine != "cpu";
}

// The kernels do the same work whatever the data, so zeros serve. The first run starts threads and warms caches.
Result measure(Session& session, size_t method) {
  std::vector<Tensor> inputs;
  for (const TensorSpec& spec : specs_of(session.package().index().methods[method]->inputs))
    inputs.emplace_back(spec.type, spec.shape);
  Result result;
  session.run(method, inputs, &result.profile);
  for (const Profile::Entry& entry : result.profile.nodes) result.macs += entry.macs;
  if (result.profile.packets || is_emulated(session)) return result;

  constexpr int kRuns = 5;
  double total = 0;
  for (int i = 0; i < kRuns; ++i)
    total += milliseconds_of(result.profile = {}, [&] { session.run(method, inputs, &result.profile); });
  result.milliseconds = total / kRuns;
  return result;
}

// Leaves one entry for each node, however many steps and methods it had.
void sum_by_node(Result& result) {
  std::vector<Profile::Entry> sums;
  std::map<std::string_view, size_t> places;
  for (const Profile::Entry& entry : result.profile.nodes) {
    result.macs += entry.macs;
    const auto [place, is_new] = places.emplace(entry.node->name, sums.size());
    Profile::Entry& sum = is_new ? sums.emplace_back(Profile::Entry{entry.node, 0}) : sums[place->second];
    sum.macs += entry.macs;
    if (entry.packets) sum.packets = sum.packets.value_or(0) + *entry.packets;
    if (entry.cycles) sum.cycles = sum.cycles.value_or(0) + *entry.cycles;
  }
  result.profile.nodes = std::move(sums);
}

// A prompt, and then a token at a time.
std::vector<Result> measure_text(Session& session, const BenchArguments& arguments) {
  if (!arguments.method.empty())
    fail(Code::kUsage, "for a language model, -p and -n choose what is measured, not --method");
  llm::Context context(session);
  const size_t replied = arguments.tokens.value_or(std::min<size_t>(4, context.capacity() / 2));
  const size_t prompt = arguments.prompt_tokens.value_or(std::min<size_t>(128, context.capacity() / 2));
  context.require_room(prompt + replied, "the prompt, with its reply,");
  const std::vector<llm::Token> text(prompt + replied);
  if (!is_emulated(session)) context.evaluate(std::span(text).first(std::min<size_t>(text.size(), 1)), {});
  context.forget();

  std::vector<Result> phases{{"prefill", prompt}, {"decode", replied}};
  phases[0].milliseconds = milliseconds_of(
      phases[0].profile, [&] { context.evaluate(std::span(text).first(prompt), {.profile = &phases[0].profile}); });
  phases[1].milliseconds = milliseconds_of(phases[1].profile, [&] {
    for (size_t size = prompt + 1; size <= text.size(); ++size)
      context.evaluate(std::span(text).first(size), {.profile = &phases[1].profile});
  });
  for (Result& phase : phases) {
    sum_by_node(phase);
    if (is_emulated(session) || phase.profile.packets) phase.milliseconds.reset();
    if (is_emulated(session) && phase.tokens == 0) phase.profile.packets = 0;
  }
  return phases;
}

std::string ratio(uint64_t macs, uint64_t count) {
  return macs > 0 && count > 0 ? formatted("{:.1f}", static_cast<double>(macs) / static_cast<double>(count)) : "";
}

void print_nodes(const Profile& profile) {
  const std::string unit = profile.packets ? "packet" : "cycle";
  std::vector<std::vector<std::string>> rows{{"Node", "Type", "MACs"}};
  for (const Profile::Entry& entry : profile.nodes) {
    rows.push_back({entry.node->name, entry.node->type, formatted("{}", entry.macs)});
    if (const std::optional<uint64_t> count = entry.packets ? entry.packets : entry.cycles) {
      rows.back().insert(rows.back().end(), {formatted("{}", *count), ratio(entry.macs, *count)});
      if (rows.front().size() < rows.back().size())
        rows.front().insert(rows.front().end(), {unit + "s", "MACs/" + unit});
    }
  }
  print_table("<<>>>", rows);
  print("");
}

std::string summary(const Result& result) {
  const Profile& profile = result.profile;
  if (profile.packets) {
    return formatted("{} MACs in {} packets, over {}: {} MACs per packet", result.macs, *profile.packets,
                     plural(profile.threads, "thread"), result.macs > 0 ? ratio(result.macs, *profile.packets) : "0");
  }
  if (!result.milliseconds) {
    return formatted("{} MACs in {} cycles, as Qualcomm's emulator counts them; a device's will differ", result.macs,
                     profile.cycles.value_or(0));
  }
  const double rate = 1000 * static_cast<double>(result.tokens) / *result.milliseconds;
  return formatted("{} MACs in {:.2f} ms{}", result.macs, *result.milliseconds,
                   result.tokens > 0 ? formatted(": {:.1f} tokens a second", rate) : "");
}

Json result_json(const Result& result) {
  Json ops = Json::array();
  for (const Profile::Entry& entry : result.profile.nodes) {
    ops.push_back({{"name", entry.node->name},
                   {"type", entry.node->type},
                   {"macs", entry.macs},
                   {"packets", or_null(entry.packets)},
                   {"cycles", or_null(entry.cycles)}});
  }
  return {{"threads", result.profile.threads},
          {"macs", result.macs},
          {"packets", or_null(result.profile.packets)},
          {"cycles", or_null(result.profile.cycles)},
          {"milliseconds", or_null(result.milliseconds)},
          {"ops", ops}};
}

// The phases as one inference.
Result total_of(std::span<const Result> phases) {
  Result total;
  for (const Result& phase : phases) {
    std::ranges::copy(phase.profile.nodes, std::back_inserter(total.profile.nodes));
    total.profile.threads = std::max(total.profile.threads, phase.profile.threads);
    if (phase.profile.packets) total.profile.packets = total.profile.packets.value_or(0) + *phase.profile.packets;
    if (phase.milliseconds) total.milliseconds = total.milliseconds.value_or(0) + *phase.milliseconds;
  }
  sum_by_node(total);
  return total;
}

}  // namespace

void bench(const BenchArguments& arguments, bool json) {
  DeviceOptions options = arguments.device;
  options.profile = true;
  Session session = device::open_session(arguments.package, options);
  const index::IndexT& index = session.package().index();
  const size_t method = arguments.method.empty() ? 0 : session.package().find_method(arguments.method);
  if (!index.language_model && (arguments.prompt_tokens || arguments.tokens))
    log::note("this is no language model, so -p and -n have no effect");
  const std::vector<Result> phases = index.language_model ? measure_text(session, arguments) : std::vector<Result>();
  const Result result = index.language_model ? total_of(phases) : measure(session, method);
  report_placement(session, method);

  if (!json) {
    print_nodes(result.profile);
    for (const Result& phase : phases) {
      if (phase.tokens > 0) print("{} of {}: {}", phase.name, plural(phase.tokens, "token"), summary(phase));
    }
    if (phases.empty()) print_line(summary(result));
    return;
  }
  Json all = {{"device", name_of(session.device())},
              {"soc", session.device().soc.name},
              {"engine", session.target().engine},
              {"method", index.methods[method]->name}};
  all.update(result_json(result));
  for (const Result& phase : phases) (all[phase.name] = result_json(phase))["tokens"] = phase.tokens;
  print_json(all);
}

}  // namespace hexane::cli
