// A skel that does nothing, but for the one flaw or feature that a macro selects.
#include <stdint.h>

#pragma GCC visibility push(default)
#if defined(WITH_MALLOC)
extern "C" void* malloc(unsigned size);
#define RESULT (malloc(1) == nullptr)
#elif defined(WITH_WEAK_IMPORT)
extern "C" [[gnu::weak]] int absent();
#define RESULT (&absent != nullptr)
#elif defined(WITH_TLS)
thread_local int calls;
#define RESULT (calls++)
#elif defined(WITH_CONSTRUCTOR)
extern "C" int qurt_hvx_get_units();
int units = qurt_hvx_get_units();
#define RESULT (units == 0)
#elif defined(WITH_ABSOLUTE_RELOCATION)
extern "C" int qurt_hvx_get_units();
int (*get_units)() = qurt_hvx_get_units;
#define RESULT (get_units() == 0)
#else
#define RESULT 0
#endif

extern "C" int entry(uint64_t /*handle*/, uint32_t /*scalars*/, void* /*arguments*/) { return RESULT; }
#pragma GCC visibility pop
