// Counts each thread's packets with QEMU's control register c20.
#pragma once

#include <stdint.h>

namespace hexane::sim {

class PacketCounter {
 public:
  // The register ugp, which freestanding code has no use for, points to each thread's counter.
  static PacketCounter& current() {
    PacketCounter* counter;
    asm("%0 = ugp" : "=r"(counter));
    return *counter;
  }
  void make_current() {
    asm volatile("ugp = %0" : : "r"(this) : "memory");
    skip();
  }

  // c20 has 32 bits, so a thread must come here at least once in 2^32 packets.
  uint64_t update() {
    const uint32_t now = read_c20();
    total_ += now - last_reading_;
    last_reading_ = now;
    return total_;
  }
  void skip() { last_reading_ = read_c20(); }
  uint64_t total() const { return total_; }

 private:
  static uint32_t read_c20() {
    register uint32_t r0 asm("r0");
    asm volatile(".word 0x6a14c000" : "=r"(r0) : : "memory");  // r0 = c20, which the assembler rejects
    return r0;
  }

  uint64_t total_ = 0;
  uint32_t last_reading_ = 0;
};

// Leaves out of the count the work in its scope, which a device would not do. These do not nest.
class Uncounted {
 public:
  Uncounted() { PacketCounter::current().update(); }
  Uncounted(const Uncounted&) = delete;
  ~Uncounted() { PacketCounter::current().skip(); }
};

}  // namespace hexane::sim
