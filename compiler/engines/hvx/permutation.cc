// The steps that move by whole vectors on both sides become loops. What is left is a pattern of bytes, which is cut
// into pieces that the butterfly network can route.
#include "compiler/engines/hvx/permutation.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace hexane::hvx {
namespace {

using wire::kPlaneChannels;
using wire::kVectorBytes;
using wire::Permute;

uint32_t offset_in(const Storage& matrix, int64_t row, int64_t column) {
  return matrix.zipped ? row / kPlaneChannels * matrix.pitch + column * kPlaneChannels + row % kPlaneChannels
                       : row * matrix.pitch + column;
}

// The fewest steps of a stride that move by whole vectors.
int64_t steps_to_vector(const Storage& matrix, const Stride& stride) {
  const int64_t columns = matrix.zipped ? wire::kLanes : kVectorBytes;
  return std::max(columns / std::gcd(stride.column, columns),
                  matrix.zipped ? kPlaneChannels / std::gcd<int64_t>(stride.row, kPlaneChannels) : 1);
}

// The bytes that go from one vector to another, so far as one pass through the network can take them.
struct Route {
  uint32_t from;
  uint32_t to;
  std::array<uint8_t, kVectorBytes> control = {};
  std::array<uint8_t, kVectorBytes> settled = {};  // the bits of the control that a byte relies on

  // A byte has only one path. False if it crosses another's.
  bool add(const Permute& network, uint32_t source, uint32_t place) {
    std::array<uint32_t, Permute::kStages> path{};
    for (uint32_t stage = 0, at = source; stage < Permute::kStages; ++stage) {
      const uint32_t swap = (source ^ place) & network.distance(stage);
      path[stage] = at ^= swap;
      if ((settled[at] & network.distance(stage) & (control[at] ^ swap)) != 0) return false;
    }
    for (uint32_t stage = 0; stage < Permute::kStages; ++stage) {
      settled[path[stage]] |= network.distance(stage);
      control[path[stage]] |= (source ^ place) & network.distance(stage);
    }
    control[place] |= Permute::kWritten;
    return true;
  }
};

// None if there would be more than `most`.
std::optional<std::vector<Route>> routes_of(const Permute& network, Side from, Side to, const Pairs& pattern,
                                            size_t most) {
  std::vector<Route> routes;
  std::multimap<std::pair<uint32_t, uint32_t>, size_t> by_vectors;
  for (std::vector<int64_t> indices(pattern.size());;) {
    const uint32_t source = offset_in(from.matrix, from.row, from.column);
    const uint32_t place = offset_in(to.matrix, to.row, to.column);
    const std::pair vectors(source / kVectorBytes, place / kVectorBytes);
    const auto takes = [&](const auto& entry) {
      return routes[entry.second].add(network, source % kVectorBytes, place % kVectorBytes);
    };
    if (const auto [first, end] = by_vectors.equal_range(vectors); std::none_of(first, end, takes)) {
      if (routes.size() == most) return std::nullopt;
      routes.push_back({vectors.first, vectors.second});
      takes(*by_vectors.emplace(vectors, routes.size() - 1));
    }

    for (size_t i = pattern.size();;) {
      if (i-- == 0) return routes;
      const auto& [read, written] = pattern[i];
      const int64_t steps = ++indices[i] < read.size ? 1 : 1 - std::exchange(indices[i], 0);
      from.row += steps * read.row;
      from.column += steps * read.column;
      to.row += steps * written.row;
      to.column += steps * written.column;
      if (steps == 1) break;
    }
  }
}

// Fills in the command and its table. False if they have too many controls.
bool tabulate(std::vector<Route> routes, Permutation& plan) {
  std::ranges::stable_sort(routes, {}, &Route::to);
  const auto [first_input, last_input] = std::ranges::minmax(routes, {}, &Route::from);
  std::map<std::array<uint8_t, kVectorBytes>, uint32_t> controls;
  std::vector<Permute::Piece> pieces;
  for (const Route& route : routes) {
    const auto [entry, is_new] = controls.emplace(route.control, controls.size());
    if (is_new) plan.table.insert(plan.table.end(), route.control.begin(), route.control.end());
    pieces.push_back({route.from - first_input.from, route.to - routes.front().to, entry->second});
  }
  std::ranges::copy(bytes_of(pieces), std::back_inserter(plan.table));
  Permute& command = plan.command;
  command.input.offset = first_input.from * kVectorBytes;
  command.output.offset = routes.front().to * kVectorBytes;
  command.pieces = pieces.size();
  command.controls = controls.size();
  command.input_vectors = last_input.from - first_input.from + 1;
  command.output_vectors = routes.back().to - routes.front().to + 1;
  return controls.size() <= UINT16_MAX;
}

class Planner {
 public:
  explicit Planner(double most_packets) : packets_left_(most_packets) {}

  bool add(const Side& from, const Side& to, const Pairs& strides) {
    constexpr int64_t kFewestRepeats = 4;  // that are worth a further command for the steps left over
    Permutation plan{};
    plan.loops.push_back(
        {static_cast<uint32_t>(to.matrix.byte_planes), from.matrix.byte_plane_size(), to.matrix.byte_plane_size()});
    Pairs pattern = strides;
    for (size_t i = 0; i < strides.size(); ++i) {
      auto& [read, written] = pattern[i];
      const int64_t unit = std::max(steps_to_vector(from.matrix, read), steps_to_vector(to.matrix, written));
      if (read.size % unit != 0 && read.size > kFewestRepeats * unit)
        return add_in_two(from, to, strides, i, read.size - read.size % unit);
      if (read.size % unit != 0) continue;
      plan.loops.push_back({static_cast<uint32_t>(read.size / unit),
                            offset_in(from.matrix, unit * read.row, unit * read.column),
                            offset_in(to.matrix, unit * written.row, unit * written.column)});
      read.size = written.size = unit;
    }
    std::erase_if(plan.loops, [](const wire::Loop& loop) { return loop.count == 1; });
    std::ranges::stable_sort(plan.loops, std::greater(), &wire::Loop::count);
    return route(from, to, pattern, std::move(plan));
  }

  std::vector<Permutation> plans;

 private:
  // The first `count` steps of one stride, and then the rest.
  bool add_in_two(Side from, Side to, Pairs strides, size_t stride, int64_t count) {
    auto& [read, written] = strides[stride];
    const int64_t rest = read.size - count;
    read.size = written.size = count;
    if (!add(from, to, strides)) return false;
    read.size = written.size = rest;
    from.row += count * read.row;
    from.column += count * read.column;
    to.row += count * written.row;
    to.column += count * written.column;
    return add(from, to, strides);
  }

  bool route(const Side& from, const Side& to, Pairs pattern, Permutation plan) {
    // As measured, for all threads together. Reading its table from DDR counts too.
    constexpr double kCommandPackets = 900;
    constexpr double kPiecePackets = 11;
    constexpr double kLoopPackets = 45;
    constexpr double kTableBytesInPacket = 8;
    constexpr int64_t kLargestPattern = 1 << 20;  // bytes, each of which the compiler routes

    std::erase_if(pattern, [](const auto& pair) { return pair.first.size == 1; });
    int64_t bytes = 1;
    for (const auto& [read, written] : pattern) bytes *= read.size;
    double outer = 1;
    for (size_t i = 1; i < plan.loops.size(); ++i) outer *= plan.loops[i].count;
    const double each = outer * (kPiecePackets + (plan.loops.empty() ? 0 : plan.loops.front().count));
    packets_left_ -= kCommandPackets + outer * kLoopPackets;
    if (bytes > kLargestPattern || packets_left_ < each * static_cast<double>(bytes) / kVectorBytes) return false;

    std::optional<std::vector<Route>> best;
    for (const uint16_t reverses : {0, 1}) {
      Permute network{};
      network.reverses = reverses;
      auto routes =
          routes_of(network, from, to, pattern, best ? best->size() - 1 : static_cast<size_t>(packets_left_ / each));
      if (!routes) continue;
      best = std::move(routes);
      plan.command = network;
    }
    if (!best || !tabulate(std::move(*best), plan)) return false;
    packets_left_ -= each * plan.command.pieces + static_cast<double>(plan.table.size()) / kTableBytesInPacket;
    plans.push_back(std::move(plan));
    return packets_left_ > 0;
  }

  double packets_left_;
};

}  // namespace

std::optional<std::vector<Permutation>> plan_permutations(const Side& from, const Side& to, const Pairs& strides,
                                                          double most_packets) {
  Planner planner(most_packets);
  return planner.add(from, to, strides) ? std::optional(std::move(planner.plans)) : std::nullopt;
}

}  // namespace hexane::hvx
