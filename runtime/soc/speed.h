// How fast a chip's DSP is, and the model that estimates a time from that. See docs/estimates.md.
#pragma once

#include <cstdint>
#include <string>

namespace hexane {

// The work of one command, which all threads share.
struct Work {
  uint64_t busiest_packets;
  uint64_t dma_bytes;
  uint64_t other_bytes;  // read or written in DDR, through the L2 cache
};

// In milliseconds. A command's time counts as compute or as memory, whichever takes longer, since the two overlap.
struct Estimate {
  double compute = 0;
  double memory = 0;
  double overhead = 0;

  double milliseconds() const { return compute + memory + overhead; }
  // The name of the largest part.
  const char* bound() const;
  Estimate& operator+=(const Estimate& other);
};

struct Speed {
  struct Figure {
    double value = 0;         // 0 if it is not given
    std::string source = {};  // empty if the value is assumed
  };

  Figure clock_ghz = {};
  Figure hvx_contexts = {};
  Figure ddr_gb_per_s = {};  // by loads behind l2fetch
  Figure dma_gb_per_s = {};  // by DMA that bypasses the L2 cache
  Figure call_ms = {};       // a FastRPC round trip

  // With the missing figures assumed, from the chip's class.
  Speed completed(int arch, int vtcm_mb) const;

  // Of a command, without the call that it is part of. It needs every figure.
  Estimate estimate(const Work& work) const;
};

// A figure's name in SoC files and in JSON, and its range.
struct SpeedKey {
  const char* name;
  Speed::Figure Speed::* figure;
  double low;
  double high;
  bool is_whole = false;
};
constexpr SpeedKey kSpeedKeys[] = {{"clock_ghz", &Speed::clock_ghz, 0.1, 10},
                                   {"hvx_contexts", &Speed::hvx_contexts, 1, 64, true},
                                   {"ddr_gb_per_s", &Speed::ddr_gb_per_s, 0.1, 1000},
                                   {"dma_gb_per_s", &Speed::dma_gb_per_s, 0.1, 1000},
                                   {"call_ms", &Speed::call_ms, 0.001, 100}};

}  // namespace hexane
