#include "sim/call.h"

#include <cstring>
#include <vector>

#include "sim/failure.h"

namespace hexane::sim {
namespace {

// The arguments as the DSP sees them: eight bytes each, holding a handle, or an address and a size.
class GuestArguments {
 public:
  GuestArguments(Emulator& emulator, const Rpcmem& rpcmem, fastrpc::Scalars scalars, fastrpc::Argument* arguments)
      : emulator_(emulator),
        arguments_(arguments),
        buffers_(scalars.inputs + scalars.outputs),
        first_output_handle_(buffers_ + scalars.input_handles),
        count_(first_output_handle_ + scalars.output_handles) {
    if (count_ == 0) return;
    if (arguments == nullptr) throw Failure(fastrpc::kBadParameter, "The call's {} arguments are null.", count_);
    lent_.emplace_back(room_for(count_ * sizeof(uint64_t), sizeof(uint64_t)), kReadWrite);
    for (size_t i = 0; i < buffers_; ++i) {
      if (arguments[i].buffer.size > 0) add_buffer(rpcmem, i, i < scalars.inputs);
      table()[i] = uint64_t{arguments[i].buffer.size} << 32;  // the loader adds the address
    }
    for (size_t i = buffers_; i < count_; ++i) table()[i] = i < first_output_handle_ ? arguments[i].handle : 0;
    for (const auto& [memory, protection] : lent_) emulator.lend(memory, protection);
  }

  void copy_back() const {
    for (const auto& [destination, copy] : copied_outputs_) std::memcpy(destination, copy.data(), copy.size());
    for (size_t i = first_output_handle_; i < count_; ++i) arguments_[i].handle = table()[i];
  }

 private:
  uint64_t* table() const { return reinterpret_cast<uint64_t*>(lent_.front().first.data()); }

  // It ends as near to a guard page as its alignment allows.
  SharedMemory room_for(size_t size, uint32_t alignment) const {
    if (size > kQemuPageBytes) return {size, alignment};
    return emulator_.scratch_page(lent_.size()).slice(round_down(kQemuPageBytes - size, alignment), size);
  }

  // A copy is aligned to 8 bytes and never to more, so that a skel cannot come to rely on more.
  SharedMemory room_for_copy(size_t size) const {
    constexpr size_t kAlignment = 8;
    const SharedMemory memory = room_for(kAlignment + size, 2 * kAlignment);
    std::memset(memory.data(), kGarbage, memory.size());
    return memory.slice(kAlignment, size);
  }

  void add_buffer(const Rpcmem& rpcmem, size_t index, bool is_input) {
    const auto [data, size] = arguments_[index].buffer;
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
    lent_.emplace_back(*memory, is_input ? kReadOnly : kReadWrite);
  }

  Emulator& emulator_;
  fastrpc::Argument* arguments_;
  size_t buffers_;
  size_t first_output_handle_;
  size_t count_;
  std::vector<std::pair<SharedMemory, Protection>> lent_;  // the table first
  std::vector<std::pair<void*, SharedMemory>> copied_outputs_;
};

}  // namespace

Outcome call(Emulator& emulator, const Rpcmem& rpcmem, uint32_t address, fastrpc::Handle handle, uint32_t scalars,
             fastrpc::Argument* arguments) {
  const GuestArguments lent(emulator, rpcmem, fastrpc::Scalars::from(scalars), arguments);
  const Reply reply =
      emulator.ask({.operation = Operation::kCall, .address = address, .scalars = scalars, .handle = handle});
  // A device's driver need not copy outputs back from a call that failed.
  if (reply.value == 0) lent.copy_back();
  return {static_cast<int32_t>(reply.value != 0 ? reply.value : reply.misconduct), reply.packets,
          emulator.take_complaints()};
}

}  // namespace hexane::sim
