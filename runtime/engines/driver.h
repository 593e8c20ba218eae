// libcdsprpc, loaded at run time: the device's own, or the simulator that stands in for it.
#pragma once

#include <optional>
#include <string_view>

#include "dsp/abi/fastrpc.h"
#include "dsp/abi/simulator.h"
#include "runtime/base/library.h"
#include "runtime/engines/engine.h"

namespace hexane {

// The DSP's process has died or been restarted.
class DspGone : public Error {
 public:
  explicit DspGone(const Error& error) : Error(error) {}
};

class Driver {
 public:
  // Null if this machine has no libcdsprpc.
  static const Driver* local();
  static const Driver& of(Device::Kind kind);

  // 68 for v68.
  int arch() const;
  std::optional<int> vtcm_mb() const;

  // Fails, with the cause where it is known, unless `error` is zero.
  void check(int error, std::string_view action) const;

 private:
  explicit Driver(const Path& path) : library_(path) {}
  std::optional<uint32_t> capability(fastrpc::Capability::Attribute attribute) const;

  Library library_;

 public:
#define HEXANE_FUNCTION(name, lookup) decltype(::name)* const name = library_.lookup<decltype(::name)>(#name)
  HEXANE_FUNCTION(remote_session_control, get);
  HEXANE_FUNCTION(remote_handle_control, get);
  HEXANE_FUNCTION(remote_handle64_open, get);
  HEXANE_FUNCTION(remote_handle64_invoke, get);
  HEXANE_FUNCTION(remote_handle64_close, get);
  HEXANE_FUNCTION(rpcmem_alloc, get);
  HEXANE_FUNCTION(rpcmem_free, get);
  HEXANE_FUNCTION(rpcmem_to_fd, get);
  HEXANE_FUNCTION(fastrpc_mmap, get);
  HEXANE_FUNCTION(fastrpc_munmap, get);
  HEXANE_FUNCTION(remote_register_buf, find);
  // Null on a real device.
  HEXANE_FUNCTION(hexane_sim_set_chip, find);
  HEXANE_FUNCTION(hexane_sim_packets, find);
  HEXANE_FUNCTION(hexane_sim_last_error, find);
#undef HEXANE_FUNCTION
};

// Has the driver look for skels in this folder before any other, so that no stale copy wins.
void put_on_dsp_path(const Path& folder);

}  // namespace hexane
