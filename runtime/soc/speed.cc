#include "runtime/soc/speed.h"

#include <algorithm>
#include <ranges>

namespace hexane {
namespace {

// From the cycle and packet counters of an SM8750, in llama.cpp's issue 18139.
constexpr double kCyclesPerPacket = 2.05;
// Assumed: the threads meet after each command.
constexpr double kCommandMs = 0.003;
// Assumed: the low end of what is published for a call with no latency request is 0.26, and the high end 0.45.
constexpr double kCallMs = 0.3;

// What is assumed of the chips that have at least this architecture and this much VTCM.
struct ChipClass {
  int arch;
  int vtcm_mb;
  double clock_ghz;
  double hvx_contexts;
  double ddr_gb_per_s;
  double dma_gb_per_s = 0;  // 0 assumes no gain from DMA
};

// The last row that fits counts.
constexpr ChipClass kChipClasses[] = {
    {0, 0, 1.4, 2, 10},        // such as QCS6490
    {0, 4, 1.4, 4, 20},        // such as SA8295
    {73, 4, 1.46, 4, 20},      // the clock is that of a v73 part in llama.cpp's PR 29210
    {75, 8, 1.5, 4, 26},       // such as SM8650
    {79, 8, 2.11, 6, 24, 57},  // as published for SM8750
    {81, 8, 2.11, 8, 24, 56},  // as published for SM8850, or else for SM8750
};

}  // namespace

const char* Estimate::bound() const {
  return overhead > std::max(compute, memory) ? "overhead" : memory > compute ? "memory" : "compute";
}

Estimate& Estimate::operator+=(const Estimate& other) {
  return *this = {compute + other.compute, memory + other.memory, overhead + other.overhead};
}

Speed Speed::completed(int arch, int vtcm_mb) const {
  const ChipClass& like = *std::ranges::find_if(kChipClasses | std::views::reverse, [&](const ChipClass& row) {
    return row.arch <= arch && row.vtcm_mb <= vtcm_mb;
  });
  const auto given_or = [](const Figure& figure, double assumed) {
    return figure.value > 0 ? figure : Figure{assumed};
  };
  const Figure ddr = given_or(ddr_gb_per_s, like.ddr_gb_per_s);
  return {given_or(clock_ghz, like.clock_ghz), given_or(hvx_contexts, like.hvx_contexts), ddr,
          given_or(dma_gb_per_s, std::max(like.dma_gb_per_s, ddr.value)), given_or(call_ms, kCallMs)};
}

Estimate Speed::estimate(const Work& work) const {
  const auto milliseconds = [](uint64_t count, const Figure& giga_rate) {
    return static_cast<double>(count) / (giga_rate.value * 1e6);
  };
  const double compute = kCyclesPerPacket * milliseconds(work.busiest_packets, clock_ghz);
  const double memory = milliseconds(work.dma_bytes, dma_gb_per_s) + milliseconds(work.other_bytes, ddr_gb_per_s);
  return memory > compute ? Estimate{0, memory, kCommandMs} : Estimate{compute, 0, kCommandMs};
}

}  // namespace hexane
