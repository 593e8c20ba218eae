#pragma once

#include <stdint.h>

#include "dsp/abi/os.h"
#include "dsp/wire/protocol.h"

namespace hexane::skel {

// A checked program. It lies in the DSP's own heap, where the host cannot change it, and its commands follow it there.
struct Program {
  Program* next;
  uint32_t slot;
  wire::Bounds bounds;
  uint32_t count;

  wire::Command* commands() { return reinterpret_cast<wire::Command*>(this + 1); }
};

// The programs that stay loaded between calls.
class Programs {
 public:
  // Empties the slot, and fills it unless the report refuses a command. False if there is no memory.
  bool load(const wire::Load& load, const wire::Command* commands, uint32_t count, wire::Report& report) {
    const uint32_t slot = load.slot;
    unload(slot);
    auto* program =
        static_cast<Program*>(__wrap_memalign(alignof(Program), sizeof(Program) + count * sizeof(*commands)));
    if (program == nullptr) return false;
    *program = {first_, slot, load.bounds, count};
    first_ = program;
    for (uint32_t i = 0; i < count; ++i) program->commands()[i] = commands[i];

    report.command = program->bounds.first_misfit(program->commands(), count);
    if (report.command < count) {
      report.status = wire::Report::kBadCommand;
      unload(slot);
    }
    return true;
  }

  // Null if the slot is empty.
  Program* find(uint32_t slot) { return link_to(slot); }

  void unload(uint32_t slot) {
    Program*& link = link_to(slot);
    Program* const program = link;
    if (program == nullptr) return;
    link = program->next;
    __wrap_free(program);
  }

  void unload_all() {
    while (first_ != nullptr) unload(first_->slot);
  }

 private:
  Program*& link_to(uint32_t slot) {
    Program** link = &first_;
    while (*link != nullptr && (*link)->slot != slot) link = &(*link)->next;
    return *link;
  }

  Program* first_ = nullptr;
};

}  // namespace hexane::skel
