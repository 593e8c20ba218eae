#include "cli/grammar.h"
#include "cli/terminal.h"
#include "runtime/base/error.h"
#include "runtime/base/output.h"

int main(int argc, char** argv) try {
  hexane::Temporary::remove_all_on_signals();
  hexane::track_inputs();
  return hexane::cli::execute(argc, argv);
} catch (const std::exception& exception) {
  const hexane::Error error = hexane::as_error(exception);
  hexane::cli::print_message(std::string("error: ") + error.what());
  return static_cast<int>(error.code());
}
