// Each command's arguments, and the function that carries it out and prints its result.
#pragma once

#include <string>
#include <vector>

#include "compiler/formats/input_list.h"
#include "compiler/pipeline/options.h"
#include "runtime/session/device.h"

namespace hexane::cli {

struct SocsArguments {
  std::string name;
  Path soc_file;
};

struct InspectArguments {
  Path file;
  std::string soc;
  Path soc_file;
  bool nodes = false;
};

struct SessionArguments {
  Path package;
  DeviceOptions device;
  std::string method;
};

struct InputArguments : SessionArguments {
  std::vector<Path> inputs;
  Path input_list;

  std::vector<SampleFiles> samples() const;
};

struct RunArguments : InputArguments {
  Path output_folder;
  std::vector<std::string> taps;
  std::string mask = "auto";
};

struct CompareArguments : InputArguments {
  Path model;
  Path page;
  double min_sqnr = 20;
};

void socs(const SocsArguments& arguments, bool json);
void compile(CompileOptions options, bool json);
void inspect(const InspectArguments& arguments, bool json);
void run(const RunArguments& arguments, bool json);
void compare_layers(const CompareArguments& arguments, bool json);
void bench(const SessionArguments& arguments, bool json);

}  // namespace hexane::cli
