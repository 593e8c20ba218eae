// The host's end of dsp/wire/protocol.h: the one handle to the skel that all the models of a process share.
#pragma once

#include <array>
#include <concepts>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/base/log.h"
#include "runtime/engines/driver.h"
#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {

class DspSession;

// Memory that the DSP reaches without a copy: as an argument of a call or, once mapped, by its fd. It is the host's, so
// it outlives the DSP's process. The host must not write to it once it has been mapped.
class SharedBuffer {
 public:
  SharedBuffer(DspSession& session, uint32_t size);
  SharedBuffer(const SharedBuffer&) = delete;
  ~SharedBuffer();

  wire::Mapping mapping;
  uint8_t* const data;

 private:
  DspSession& session_;
};

// Models share its worker threads and its mappings, and their calls take turns.
class DspSession {
 public:
  // kUntested while the DSP grants no VTCM. kFailed lasts as long as this process.
  enum class Dma { kUntested, kOff, kWorks, kFailed };

  // The session is open while anyone holds it. Each chip that is simulated has its own.
  static std::shared_ptr<DspSession> of(const Device& device);

  DspSession(const Driver& driver, sim::Chip chip) : driver(driver), chip_(chip) {}

  // Runs `body` with the skel to itself, and once more if the DSP restarts under it.
  void with_lock(const std::invocable auto& body) {
    const std::lock_guard lock(mutex_);
    for (bool is_retry = false;; is_retry = true) {
      try {
        if (!handle_) open();
        return body();
      } catch (const DspGone& error) {
        close();  // a new DSP process starts only once no handle to the dead one is open
        ++restarts_;
        if (is_retry) throw;
        log::debug("{}", error.what());
        log::note("the DSP restarted; loading the model again");
      }
    }
  }

  // Call these five only inside `with_lock`. `load` gives a slot and `map` an fd, at once if the DSP still has them.
  uint32_t load(const Program& program);
  int32_t map(const SharedBuffer& buffer);
  wire::Report run(wire::Request request, Processor::Buffers buffers, const Call& given, CallCost& cost);
  uint64_t restarts() const { return restarts_; }
  Dma dma() const { return dma_; }

  void unload(const Program& program);
  void unmap(const SharedBuffer& buffer);

  const Driver& driver;
  Turns turns;  // of runs, which then take the lock

 private:
  void open();
  void open_skel();
  void test_dma();
  void close();
  using Arguments = std::array<Bytes, wire::RunArguments::kCount>;  // no call has more
  int call(uint32_t scalars, const Arguments& buffers = {}) const;

  const sim::Chip chip_;
  std::recursive_mutex mutex_;
  int holders_ = 0;
  std::optional<fastrpc::Handle> handle_;
  uint64_t restarts_ = 0;
  Dma dma_ = Dma::kUntested;
  uint32_t last_slot_ = 0;
  std::map<const Program*, uint32_t> slots_;  // of the programs that the DSP has
  std::list<const SharedBuffer*> mapped_;     // the least recently used first
};

}  // namespace hexane::hvx
