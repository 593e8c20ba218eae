#include "dsp/abi/fastrpc.h"
#include "tests/sim/skels/call.h"

using namespace hexane;
using namespace hexane::probe;

namespace {

uint32_t opened;
uint32_t closed;

}  // namespace

extern "C" [[gnu::visibility("default")]] int entry(uint64_t handle, uint32_t scalars, fastrpc::Argument* arguments) {
  if (scalars == fastrpc::kOpen) {
    const auto* uri = static_cast<const char*>(arguments[1].buffer.data);
    if (*static_cast<const uint32_t*>(arguments[0].buffer.data) != strlen(uri) + 1) return fastrpc::kBadParameter;
    arguments[2].handle = kFirstHandle + opened++;
    return 0;
  }
  if (scalars == fastrpc::kClose) {
    closed += handle == 0 && arguments[0].handle - kFirstHandle < opened;
    return 0;
  }
  const auto& request = *static_cast<const Request*>(arguments[0].buffer.data);
  auto& response = *static_cast<Response*>(arguments[2].buffer.data);
  const Call call{static_cast<Method>(request.method),
                  request.words,
                  response.words,
                  static_cast<uint8_t*>(arguments[1].buffer.data),
                  arguments[1].buffer.size,
                  static_cast<uint8_t*>(arguments[3].buffer.data)};
  if (call.method == kFail) return call.words[0];
  if (call.method == kIdentify) response = {{handle, opened, closed}};
  serve_basics(call);
  serve_dma(call);
  serve_memory(call);
  serve_threads(call);
  return 0;
}
