#include "sim/call.h"

#include <cstring>
#include <deque>
#include <vector>

#include "sim/failure.h"

namespace hexane::sim {
namespace {

// A copy is aligned to 8 bytes and never to more, so that a skel cannot come to rely on more.
SharedMemory room_for_copy(size_t size) {
  constexpr size_t kAlignment = 8;
  const SharedMemory memory(kAlignment + size, 2 * kAlignment);
  std::memset(memory.data(), kGarbage, memory.size());
  return memory.slice(kAlignment, size);
}

// The arguments as the DSP sees them: eight bytes each, holding a handle, or an address and a size.
class GuestArguments {
 public:
  GuestArguments(Emulator& emulator, const Rpcmem& rpcmem, fastrpc::Scalars scalars, fastrpc::Argument* arguments)
      : arguments_(arguments),
        buffers_(scalars.inputs + scalars.outputs),
        first_output_handle_(buffers_ + scalars.input_handles),
        count_(first_output_handle_ + scalars.output_handles) {
    if (count_ == 0) return;
    if (arguments == nullptr) throw Failure(fastrpc::kBadParameter, "The call's {} arguments are null.", count_);
    table_ = &mappings_.emplace_back(emulator, SharedMemory(count_ * sizeof(uint64_t), sizeof(uint64_t)), kReadWrite);
    for (size_t i = 0; i < buffers_; ++i) table()[i] = map_buffer(emulator, rpcmem, i, i < scalars.inputs);
    for (size_t i = buffers_; i < first_output_handle_; ++i) table()[i] = arguments[i].handle;
  }

  uint32_t address() const { return table_ == nullptr ? 0 : table_->address(); }

  void copy_back() const {
    for (const auto& [destination, copy] : copied_outputs_) std::memcpy(destination, copy.data(), copy.size());
    for (size_t i = first_output_handle_; i < count_; ++i) arguments_[i].handle = table()[i];
  }

 private:
  uint64_t* table() const { return reinterpret_cast<uint64_t*>(table_->memory().data()); }

  uint64_t map_buffer(Emulator& emulator, const Rpcmem& rpcmem, size_t index, bool is_input) {
    const auto [data, size] = arguments_[index].buffer;
    if (size == 0) return 0;
    if (data == nullptr || size > kMaxMappingBytes) {
      throw Failure(fastrpc::kBadParameter, "Argument {} has {} bytes at {}; a buffer must exist and be at most 1 GiB.",
                    index, size, data);
    }
    std::optional<SharedMemory> memory = rpcmem.find(data, size);
    if (!memory) {
      memory = room_for_copy(size);
      if (is_input) {
        std::memcpy(memory->data(), data, size);
      } else {
        copied_outputs_.emplace_back(data, *memory);
      }
    }
    return uint64_t{size} << 32 |
           mappings_.emplace_back(emulator, *memory, is_input ? kReadOnly : kReadWrite).address();
  }

  fastrpc::Argument* arguments_;
  size_t buffers_;
  size_t first_output_handle_;
  size_t count_;
  std::deque<GuestMapping> mappings_;
  const GuestMapping* table_ = nullptr;
  std::vector<std::pair<void*, SharedMemory>> copied_outputs_;
};

int32_t run(Emulator& emulator, const GuestArguments& arguments, Request request) {
  request.arguments = arguments.address();
  const auto result = static_cast<int32_t>(emulator.ask(request).value);
  // A device's driver need not copy outputs back from a call that failed.
  if (result == 0) arguments.copy_back();
  return result;
}

}  // namespace

Outcome call(Emulator& emulator, const Rpcmem& rpcmem, uint32_t address, fastrpc::Handle handle, uint32_t scalars,
             fastrpc::Argument* arguments) {
  // The arguments go before the other threads are waited for, so that a thread still using them faults.
  const int32_t result = run(emulator, GuestArguments(emulator, rpcmem, fastrpc::Scalars::from(scalars), arguments),
                             {.operation = Operation::kCall, .address = address, .scalars = scalars, .handle = handle});
  const Reply settled = emulator.ask({.operation = Operation::kSettle});
  return {result != 0 ? result : static_cast<int32_t>(settled.value), settled.packets, emulator.take_complaints()};
}

}  // namespace hexane::sim
