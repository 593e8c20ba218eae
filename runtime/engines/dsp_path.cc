#include "runtime/engines/dsp_path.h"

#include <mutex>

#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/native.h"

namespace hexane {

void put_on_dsp_path(const Path& folder) {
  if (text_of(folder).find(';') != std::string::npos)
    fail("the DSP cannot load from {}, since ';' separates the folders of its path; rename it", text_of(folder));
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  // The driver reads the first of these that is set.
  const char* variable = native::variable("DSP_LIBRARY_PATH") ? "DSP_LIBRARY_PATH" : "ADSP_LIBRARY_PATH";
  const std::optional<std::string> old = environment(variable);
  const std::string entry = ';' + text_of(folder) + ';';
  std::string rest = old ? ';' + *old + ';' : ";";
  const size_t at = rest.find(entry);
  if (at == 0) return;
  if (at != rest.npos) rest.erase(at, entry.size() - 1);  // or engines that take turns would lengthen it without end
  rest.pop_back();
  native::set_variable(variable, text_of(folder) + rest);
}

}  // namespace hexane
