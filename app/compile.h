// Compiling for the command and Python: adds the files and the device, which the compiler library does not know.
#pragma once

#include "compiler/compile.h"

namespace hexane {

struct CompileArguments : CompileOptions {
  ModelFile model;
#define HEXANE_FILE_FLAG(type, field, initial, ...) type field = initial;  // NOLINT(bugprone-macro-parentheses)
#include "app/flags.inc"

  // Calls `visit` with each flag's field, names, placeholder and help.
  void for_each_flag(auto visit) {
#define HEXANE_FILE_FLAG(type, field, initial, ...) visit(field, __VA_ARGS__);
#include "app/flags.inc"
#define HEXANE_FLAG(type, field, initial, key, ...) visit(field, __VA_ARGS__);
#include "compiler/flags.inc"
  }
};

// Unless --calib names text, this lists its samples, so that a mistake shows early. The arguments must outlive it.
std::unique_ptr<CalibrationData> open_calibration(const CompileArguments& arguments, bool is_text);

// Writes the package, and returns it as it was read back from its file.
Package compile_to_file(CompileArguments arguments);

}  // namespace hexane
