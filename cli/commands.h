// Each command's arguments, and the function that carries it out and prints its result.
#pragma once

#include <string>
#include <vector>

#include "app/compile.h"
#include "app/files/input_list.h"
#include "cli/terminal.h"
#include "device/remote.h"
#include "runtime/session/device.h"
#include "runtime/text/sampler.h"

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

struct DecodingArguments : SessionArguments {
  bool whole_head = false;
};

struct BenchArguments : DecodingArguments {
  std::optional<uint32_t> prompt_tokens;
  std::optional<uint32_t> tokens;
  uint32_t depth = 0;
  Path trace;
};

struct ChatArguments : DecodingArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool raw = false;
  llm::ChatOptions chat;
  std::optional<size_t> max_tokens;
  double rate = 0;
  llm::SamplingOptions sampling;
};

struct ServeArguments : DecodingArguments {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;
  int max_waiting = 8;
  size_t max_request_bytes = 1 << 20;
  llm::ChatOptions chat;
};

struct PerplexityArguments : SessionArguments {
  Path text;
  size_t length = 512;
  std::optional<size_t> chunks;
  bool check_coarse_head = false;
};

struct InputArguments : SessionArguments {
  std::vector<Path> inputs;
  Path input_list;

  std::vector<SampleFiles> samples() const;
  // The inputs, for a language model.
  std::vector<Path> texts() const;
};

struct RunArguments : InputArguments {
  Path output_folder;
  std::vector<std::string> taps;
  std::string mask = "auto";
  std::optional<float> min_score;
};

struct CompareArguments : InputArguments {
  Path model;
  std::vector<std::string> adapters;
  Path page;
  double min_sqnr = 20;
};

struct DoctorArguments : SessionArguments {
  Path log;
  Path report;
};

struct BundleArguments {
  Path package;
  std::string platform;
  Path folder;
  std::vector<Path> libraries;
};

struct TokenizeArguments {
  Path model;
  std::vector<std::string> texts;
  std::vector<Path> files;
  std::vector<Path> conversations;
  llm::ChatOptions chat;
};

void doctor(const DoctorArguments& arguments, bool json);
void bundle(const BundleArguments& arguments, bool json);
void socs(const SocsArguments& arguments, bool json);
void compile(CompileArguments arguments, bool json);
void tokenize(const TokenizeArguments& arguments, bool json);
void inspect(const InspectArguments& arguments, bool json);
void run(const RunArguments& arguments, bool json);
void compare_layers(const CompareArguments& arguments, bool json);
void bench(const BenchArguments& arguments, bool json);
void chat(const ChatArguments& arguments, bool json);
void serve(const ServeArguments& arguments, bool json);
void perplexity(const PerplexityArguments& arguments, bool json);

}  // namespace hexane::cli
