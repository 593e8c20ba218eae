// A libcdsprpc.dll for Wine. It reports a v73 DSP, says where it would look for a skel, and refuses to load it.
#include <windows.h>

#include <cstdio>

#include "dsp/abi/fastrpc.h"

using namespace hexane::fastrpc;

// With nothing marked for export, MinGW exports every function.
int remote_handle_control(uint32_t, void* data, uint32_t) {
  auto& query = *static_cast<Capability*>(data);
  query.value = query.attribute == Capability::kArchitecture ? 0x73 : 0;
  return 0;
}

int remote_handle64_open(const char*, Handle*) {
  wchar_t wide[MAX_PATH] = {};
  char path[3 * MAX_PATH] = {};
  GetEnvironmentVariableW(L"ADSP_LIBRARY_PATH", wide, MAX_PATH);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, sizeof path, nullptr, nullptr);
  std::printf("skels: %s\n", path);
  std::fflush(stdout);
  return on_dsp(kUnableToLoad);
}

int remote_session_control(uint32_t, void*, uint32_t) { return 0; }
int remote_handle64_invoke(Handle, uint32_t, Argument*) { return kUnsupported; }
int remote_handle64_close(Handle) { return kUnsupported; }
void* rpcmem_alloc(int, uint32_t, int) { return nullptr; }
void rpcmem_free(void*) {}
int rpcmem_to_fd(void*) { return -1; }
int fastrpc_mmap(int, int, void*, int, size_t, int) { return kUnsupported; }
int fastrpc_munmap(int, int, void*, size_t) { return kUnsupported; }
