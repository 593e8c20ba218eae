// The DSP of one chip. Its process runs from the first open to the last close. Thread-safe: calls take turns.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "sim/call.h"
#include "sim/loaded_skel.h"

namespace hexane::sim {

class Dsp {
 public:
  Dsp(const Chip& chip, const Rpcmem& rpcmem) : chip_(chip), rpcmem_(rpcmem) {}

  const Chip& chip() const { return chip_; }

  // The caller chooses `handle`, which names the skel's own handle from then on.
  void open(fastrpc::Handle handle, const std::string& uri);
  Outcome invoke(fastrpc::Handle handle, uint32_t scalars, fastrpc::Argument* arguments);
  void close(fastrpc::Handle handle);

  // Both are false if there was nothing to do: no process runs, or it already has, or lacks, that buffer.
  bool map(const SharedMemory& memory, int flag);
  bool unmap(int fd);

 private:
  struct Instance {
    std::shared_ptr<LoadedSkel> skel;
    uint32_t entry;
    fastrpc::Handle handle;
  };

  Instance instantiate(const std::string& uri);
  std::shared_ptr<LoadedSkel> load(const std::string& name);
  void stop_if_unused();

  const Chip chip_;
  const Rpcmem& rpcmem_;
  std::mutex mutex_;
  std::optional<Emulator> emulator_;
  std::map<std::string, std::weak_ptr<LoadedSkel>> skels_;
  std::map<fastrpc::Handle, Instance> instances_;
  std::map<int, SharedMemory> mapped_;
};

Failure invalid_handle(fastrpc::Handle handle);

}  // namespace hexane::sim
