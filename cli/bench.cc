#include <chrono>

#include "cli/commands.h"
#include "cli/json.h"
#include "runtime/session/session.h"

namespace hexane::cli {
namespace {

struct Result {
  Profile profile;
  uint64_t macs = 0;
  std::optional<double> milliseconds;  // never of an emulator
};

// The kernels do the same work whatever the data, so zeros serve. The first run starts threads and warms caches.
Result measure(Session& session, size_t method) {
  std::vector<Tensor> inputs;
  for (const TensorSpec& spec : specs_of(session.package().index().methods[method]->inputs))
    inputs.emplace_back(spec.type, spec.shape);
  Result result;
  session.run(method, inputs, &result.profile);
  for (const Profile::Entry& entry : result.profile.nodes) result.macs += entry.node->macs;
  if (result.profile.packets || (session.device().kind == Device::Kind::kSim && session.target().engine != "cpu"))
    return result;

  constexpr int kRuns = 5;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kRuns; ++i) session.run(method, inputs, &(result.profile = {}));
  result.milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / kRuns;
  return result;
}

std::string ratio(uint64_t macs, uint64_t count) {
  return macs > 0 && count > 0 ? formatted("{:.1f}", static_cast<double>(macs) / static_cast<double>(count)) : "";
}

void print_result(const Result& result) {
  const Profile& profile = result.profile;
  const std::string unit = profile.packets ? "packet" : "cycle";
  std::vector<std::vector<std::string>> rows{{"Node", "Type", "MACs"}};
  for (const Profile::Entry& entry : profile.nodes) {
    rows.push_back({entry.node->name, entry.node->type, formatted("{}", entry.node->macs)});
    if (const std::optional<uint64_t> count = entry.packets ? entry.packets : entry.cycles) {
      rows.back().insert(rows.back().end(), {formatted("{}", *count), ratio(entry.node->macs, *count)});
      if (rows.front().size() < rows.back().size())
        rows.front().insert(rows.front().end(), {unit + "s", "MACs/" + unit});
    }
  }
  print_table("<<>>>", rows);
  if (profile.packets) {
    print("\n{} MACs in {} packets, over {}: {} MACs per packet", result.macs, *profile.packets,
          plural(profile.threads, "thread"), result.macs > 0 ? ratio(result.macs, *profile.packets) : "0");
  } else if (!result.milliseconds) {
    print("\n{} MACs in {} cycles, as Qualcomm's emulator counts them; a device's will differ", result.macs,
          profile.cycles.value_or(0));
  } else {
    print("\n{} MACs in {:.2f} ms", result.macs, *result.milliseconds);
  }
}

}  // namespace

void bench(const SessionArguments& arguments, bool json) {
  DeviceOptions device = arguments.device;
  device.profile = true;
  Session session(arguments.package, device);
  const size_t method = arguments.method.empty() ? 0 : session.package().find_method(arguments.method);
  const Result result = measure(session, method);
  report_placement(session, method);
  if (!json) return print_result(result);

  Json ops = Json::array();
  for (const Profile::Entry& entry : result.profile.nodes) {
    ops.push_back({{"name", entry.node->name},
                   {"type", entry.node->type},
                   {"macs", entry.node->macs},
                   {"packets", or_null(entry.packets)},
                   {"cycles", or_null(entry.cycles)}});
  }
  print_json({{"device", name_of(session.device().kind)},
              {"soc", session.device().soc.name},
              {"engine", session.target().engine},
              {"method", session.package().index().methods[method]->name},
              {"threads", result.profile.threads},
              {"macs", result.macs},
              {"packets", or_null(result.profile.packets)},
              {"cycles", or_null(result.profile.cycles)},
              {"milliseconds", or_null(result.milliseconds)},
              {"ops", ops}});
}

}  // namespace hexane::cli
