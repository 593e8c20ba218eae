// Finds what a skel imports.
#pragma once

#include "sim/guest/system.h"

namespace hexane::sim {

struct Import {
  const char* name;
  const void* address;
};

#define HEXANE_IMPORT_AS(name, symbol) {name, reinterpret_cast<const void*>(&(symbol))}
#define HEXANE_IMPORT(symbol) HEXANE_IMPORT_AS(#symbol, symbol)

template <size_t Count>
const void* find_import(const Import (&table)[Count], const char* name) {
  for (const Import& entry : table) {
    if (strcmp(entry.name, name) == 0) return entry.address;
  }
  return nullptr;
}

// Null if there is no such import.
const void* resolve(const char* name);
const void* resolve_leniently(const char* name);

}  // namespace hexane::sim
