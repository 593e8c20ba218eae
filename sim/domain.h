// The compute domain as libcdsprpc presents it, over one Dsp for each chip. Thread-safe. Failures are thrown.
#pragma once

#include <deque>
#include <vector>

#include "sim/dsp.h"

namespace hexane::sim {

class Domain {
 public:
  Rpcmem& rpcmem() { return rpcmem_; }

  void set_chip(const Chip& chip);
  void query(fastrpc::Capability& capability);
  void request_unsigned(const fastrpc::UnsignedModules& request);

  fastrpc::Handle open(const std::string& uri);
  Outcome invoke(fastrpc::Handle handle, uint32_t scalars, fastrpc::Argument* arguments);
  void close(fastrpc::Handle handle);
  void require_open(fastrpc::Handle handle);
  uint64_t packets(fastrpc::Handle handle) noexcept;  // 0 unless the handle is open

  // These name no handle, so they act on the process of every chip.
  void map(int domain, int fd, void* memory, int offset, size_t size, int flag);
  void unmap(int domain, int fd);

 private:
  struct Session {
    Dsp* dsp;
    uint64_t packets;
  };

  // The first two need the mutex held, which is never held during a call.
  Chip chip() const;
  Session& session(fastrpc::Handle handle);
  std::vector<Dsp*> all_dsps();

  Rpcmem rpcmem_;
  std::mutex mutex_;
  std::optional<Chip> chip_;
  bool is_unsigned_ = false;
  fastrpc::Handle last_handle_ = 0;
  std::deque<Dsp> dsps_;
  std::map<fastrpc::Handle, Session> sessions_;
};

}  // namespace hexane::sim
