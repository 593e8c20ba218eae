// The command line's grammar, and main().
#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "device/flags.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane::cli {
namespace {

// The flags that every command takes.
struct Common {
  bool json = false;
  bool verbose = false;
};

// One option's names, with each long one also spelt with underscores.
std::string spellings(const std::string& names) {
  std::string result = names;
  for (std::string name : CLI::detail::split(names, ',')) {
    if (name.find('-', 2) == name.npos) continue;
    std::replace(name.begin() + 2, name.end(), '-', '_');
    result += "," + name;
  }
  return result;
}

template <typename T>
CLI::Option* option(CLI::App& command, const std::string& names, T& value, const std::string& type,
                    const std::string& help) {
  CLI::Option* added = nullptr;
  if constexpr (std::is_same_v<T, bool>) {
    return command.add_flag(spellings(names), value, help);
  } else if constexpr (requires { value.given; }) {
    return option(command, names, value.given, type, help);
  } else if constexpr (std::is_same_v<T, Path> || std::is_same_v<T, std::optional<std::string>>) {
    // CLI11 would read a path with operator>>, which stops at a space, and would take an empty text for none.
    const auto assign = [&](const std::string& text) { value = text; };
    added = command.add_option_function<std::string>(spellings(names), assign, help);
  } else if constexpr (std::is_same_v<T, std::vector<Path>>) {
    const auto assign = [&](const Strings& texts) { value.assign(texts.begin(), texts.end()); };
    added = command.add_option_function<Strings>(spellings(names), assign, help);
  } else {
    added = command.add_option(spellings(names), value, help);
  }
  return added->type_name(type)->allow_extra_args(false);
}

void add_soc_file(CLI::App& command, Path& path) {
  option(command, "--soc-file", path, "FILE", "A TOML file of further SoCs");
}

constexpr const char* kSocFlag = "-m,--soc,--soc-model";

void add_options(CLI::App& command, SocsArguments& arguments) {
  option(command, "name", arguments.name, "", "Show only this SoC");
  add_soc_file(command, arguments.soc_file);
}

void add_options(CLI::App& command, CompileArguments& arguments) {
  option(
      command, "model", arguments.model.path, "",
      "An ONNX file; a GGUF file or a Hugging Face folder or name; or QNN context binaries, bare or in ONNX or a .pte")
      ->required();
  arguments.for_each_flag([&](auto& field, const std::string& names, const std::string& type, const std::string& help) {
    option(command, names, field, type, help)->delimiter(type.find(',') != type.npos ? ',' : '\0');
  });
  command.get_option("--quant")->take_last();
}

void add_options(CLI::App& command, InspectArguments& arguments) {
  option(command, "file", arguments.file, "",
         "A package; or a .pte, an EPContext model, a skel, or an APK with any of these")
      ->required();
  option(command, kSocFlag, arguments.soc, "SOC", "Say whether it runs on this chip");
  command.add_flag("--nodes", arguments.nodes, "List the nodes and their encodings");
  add_soc_file(command, arguments.soc_file);
}

void add_options(CLI::App& command, SessionArguments& arguments) {
  option(command, "package", arguments.package, "", "A package")->required();
  option(command, "--device", arguments.device.device, "DEVICE",
         "sim, host, local, adb[:SERIAL] or ssh:HOST; by default local on Arm or with an NPU, else sim");
  const auto set_serial = [&](const std::string& serial) { arguments.device.device = "adb:" + serial; };
  command.add_option_function<std::string>("-s,--serial", set_serial, "The same as --device adb:SERIAL")
      ->type_name("SERIAL")
      ->excludes("--device");
  option(command, kSocFlag, arguments.device.soc, "SOC", "The chip to emulate; by default the package's first");
  option(command, "--threads", arguments.device.threads, "N", "By default one for each HVX context");
  option(command, "--htp-performance-mode", arguments.device.performance_mode, "MODE",
         "How fast the NPU is clocked; by default burst");
  option(command, "--priority", arguments.device.priority, "LEVEL",
         "Beside the NPU's other users: low, normal (the default), normal_high or high");
  option(command, "--npu", arguments.device.npu, "N", "1 for the second NPU of a chip that has two");
  option(command, "--cache-dir", arguments.device.cache_folder, "DIR", "qnn: where context binaries are unpacked");
  add_soc_file(command, arguments.device.soc_file);
}

void add_options(CLI::App& command, DoctorArguments& arguments) {
  add_options(command, static_cast<SessionArguments&>(arguments));
  command.get_option("package")->required(false);
  option(command, "--log", arguments.log, "FILE", "Explain this log or logcat of any QNN or FastRPC program instead");
  option(command, "--report", arguments.report, "FILE",
         "Also time the device, and write a report to share, which is a file for --soc-file too");
}

void add_options(CLI::App& command, BundleArguments& arguments) {
  option(command, "package", arguments.package, "", "A package")->required();
  option(command, "--platform", arguments.platform, "android|linux|windows", "The device's system")->required();
  option(command, "-o,--output", arguments.folder, "DIR", "The bundle")->required();
  option(command, "--libraries", arguments.libraries, "DIR", "Has the device's ONNX Runtime or Qualcomm libraries");
}

CLI::Validator at_least(int least) { return CLI::Range(least, INT32_MAX).description(""); }

void add_options(CLI::App& command, DecodingArguments& arguments) {
  add_options(command, static_cast<SessionArguments&>(arguments));
  command
      .add_option_function<std::string>(
          spellings("--coarse-head"), [&](const std::string& word) { arguments.whole_head = word == "off"; },
          "off scores every token, though the package has a coarse head")
      ->type_name("auto|off")
      ->transform(CLI::IsMember({"auto", "off"}, CLI::ignore_case).description(""));
}

void add_thinking(CLI::App& command, llm::ChatOptions& options) {
  command
      .add_option_function<std::string>(
          "--thinking", [&](const std::string& word) { options.thinking = word == "on"; },
          "For models such as Qwen3; by default as the model has it")
      ->type_name("on|off")
      ->transform(CLI::IsMember({"on", "off"}, CLI::ignore_case).description(""));
}

void add_options(CLI::App& command, BenchArguments& arguments) {
  add_options(command, static_cast<DecodingArguments&>(arguments));
  option(command, "--method", arguments.method, "NAME", "By default the first");
  option(command, "-p,--prompt-tokens", arguments.prompt_tokens, "N", "A language model's prompt; by default 128")
      ->check(at_least(0));
  option(command, "-n,--tokens", arguments.tokens, "N", "And its reply; by default 4")->check(at_least(0));
  option(command, "-d,--depth", arguments.depth, "N", "Tokens that come before both, and are not computed")
      ->check(at_least(0));
  option(command, "--trace", arguments.trace, "FILE", "Write a timeline of the DSP's threads, which Perfetto opens");
}

void add_options(CLI::App& command, ChatArguments& arguments) {
  add_options(command, static_cast<DecodingArguments&>(arguments));
  option(command, "-p,--prompt", arguments.prompt, "TEXT", "One turn; without it, each line of stdin is one");
  option(command, "--system", arguments.system, "TEXT", "A system message, in place of the model's own");
  command.add_flag("--raw", arguments.raw, "Continue the text, with no chat format");
  add_thinking(command, arguments.chat);
  option(command, "-n,--max-tokens", arguments.max_tokens, "N", "Of each reply; by default until it ends")
      ->check(at_least(0));
  option(command, "--temperature", arguments.sampling.temperature, "T",
         "0 takes the likeliest token. This and the next four are by default the package's, which inspect shows");
  option(command, "--top-k", arguments.sampling.top_k, "K", "0 is no limit");
  option(command, "--top-p", arguments.sampling.top_p, "P", "1 is no limit");
  option(command, "--min-p", arguments.sampling.min_p, "P", "0 is no limit");
  option(command, "--repetition-penalty", arguments.sampling.repetition_penalty, "R", "1 is none");
  option(command, "--seed", arguments.sampling.seed, "N", "By default another for each run");
  option(command, "--max-rate", arguments.rate, "N", "The most tokens a second, to save power");
}

void add_options(CLI::App& command, ServeArguments& arguments) {
  add_options(command, static_cast<DecodingArguments&>(arguments));
  option(command, "--host", arguments.host, "ADDRESS", "By default 127.0.0.1, which only this machine reaches");
  option(command, "--port", arguments.port, "N", "By default 8080; 0 takes any that is free")
      ->check(CLI::Range(0, 65535).description(""));
  option(command, "--api-key", arguments.api_key, "KEY", "What clients must send; needed on any address but loopback")
      ->envname("HEXANE_API_KEY");
  option(command, "--max-queue", arguments.max_waiting, "N", "Requests that may wait for the model; by default 8")
      ->check(CLI::Range(0, 256).description(""));
  option(command, "--max-request-bytes", arguments.max_request_bytes, "N", "Of a request's body; by default 1048576")
      ->check(at_least(1));
  add_thinking(command, arguments.chat);
}

void add_options(CLI::App& command, PerplexityArguments& arguments) {
  add_options(command, static_cast<SessionArguments&>(arguments));
  option(command, "text", arguments.text, "", "A text file")->required();
  option(command, "--ctx", arguments.length, "N", "Tokens in a chunk; by default 512")->check(at_least(3));
  option(command, "--chunks", arguments.chunks, "N", "By default all")->check(at_least(1));
  option(command, "--check-coarse-head", arguments.check_coarse_head, "",
         "Also count the likeliest tokens that the coarse head keeps");
}

void add_options(CLI::App& command, TokenizeArguments& arguments) {
  option(command, "model", arguments.model, "", "A package, a GGUF file, or a Hugging Face folder or name")->required();
  command.add_option("text", arguments.texts, "Texts")->type_name("");
  option(command, "--file", arguments.files, "FILE", "A text file");
  option(command, "--messages", arguments.conversations, "FILE", "A chat, as a JSON list of roles and contents");
  add_thinking(command, arguments.chat);
}

void add_options(CLI::App& command, InputArguments& arguments) {
  add_options(command, static_cast<SessionArguments&>(arguments));
  option(command, "--method", arguments.method, "NAME", "By default the one that the input fits best");
  option(command, "inputs", arguments.inputs, "",
         "Images, .npy, .npz or .raw files, or folders of them; for a language model, texts")
      ->allow_extra_args();
  option(command, "--input-list,--input-list-path", arguments.input_list, "FILE",
         "A line for each inference, of PATH or NAME:=PATH for each input");
}

void add_options(CLI::App& command, RunArguments& arguments) {
  add_options(command, static_cast<InputArguments&>(arguments));
  option(command, "-o,--output", arguments.output_folder, "DIR",
         "Write DIR/Result_<n>/<output>.npy, and any mask, boxes or picture as <output>.png");
  option(command, "--min-score", arguments.min_score, "SCORE",
         "The least score of a detector's boxes; by default 0.25 for YOLO, else 0.5")
      ->check(CLI::Range(0.0, 1.0).description(""));
  option(command, "--mask", arguments.mask, "auto|on|off", "Whether an output in the image's proportions is a mask")
      ->transform(CLI::IsMember({"auto", "on", "off"}, CLI::ignore_case).description(""));
  option(command, "--tap", arguments.taps, "NAME", "Also give the output of this node");
}

void add_options(CLI::App& command, CompareArguments& arguments) {
  option(command, "model", arguments.model, "", "The model that the package was compiled from")->required();
  add_options(command, static_cast<InputArguments&>(arguments));
  option(command, "--lora", arguments.adapters, "PATH", "An adapter that the package was compiled with");
  option(command, "--html", arguments.page, "FILE", "Also write a page with a plot");
  option(command, "--min-sqnr", arguments.min_sqnr, "DB", "An output below this has gone wrong; by default 20")
      ->check(CLI::Range(0.0, 150.0).description(""));
}

template <typename Arguments>
void add_command(CLI::App& app, Common& common, const std::string& name, const std::string& help,
                 void (*action)(Arguments, bool)) {
  const auto arguments = std::make_shared<std::remove_cvref_t<Arguments>>();
  CLI::App& command = *app.add_subcommand(name, help);
  add_options(command, *arguments);
  command.add_flag("--json", common.json, "Print the result as JSON");
  command.add_flag("-v,--verbose", common.verbose, "Print debugging messages");
  command.callback([arguments, action, &common] {
    claim_stdout();
    action(*arguments, common.json);
  });
}

void execute(int argc, char** argv) {
  static Common common;  // the log handler outlives this function
  log::set_handler([](log::Level level, const std::string& message) {
    if (level == log::Level::kNote || common.verbose)
      print_message((level == log::Level::kNote ? "note: " : "debug: ") + message);
  });

  CLI::App app("Compiles neural networks for the Hexagon NPU of Snapdragon SoCs, and runs them.", "hexane");
  app.set_version_flag("--version", "hexane " HEXANE_VERSION);
  app.require_subcommand(0, 1);
  add_command(app, common, "socs", "List the known chips", socs);
  add_command(app, common, "compile", "Compile a model into a package", compile);
  add_command(app, common, "inspect", "Describe a package", inspect);
  add_command(app, common, "run", "Run a package on inputs", run);
  add_command(app, common, "chat", "Talk to a language model", chat);
  add_command(app, common, "serve", "Offer a language model through OpenAI's chat-completions API", serve);
  add_command(app, common, "perplexity", "Score a language model on a text", perplexity);
  add_command(app, common, "tokenize", "Show a text's or a chat's tokens", tokenize);
  add_command(app, common, "compare", "Find the layer where a package departs from its float model", compare_layers);
  add_command(app, common, "bench", "Measure a package, node by node", bench);
  add_command(app, common, "doctor", "Check this machine, a device and a package, or explain a log", doctor);
  add_command(app, common, "bundle", "Make a folder that runs a package when it is copied to a device", bundle);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return;
  } catch (const CLI::Error& error) {
    fail(Code::kUsage, "{}; --help lists the options", error.what());
  }
  if (!app.get_subcommands().empty()) return;
  std::fputs(app.help().c_str(), stderr);
  fail(Code::kUsage, "no command was given");
}

}  // namespace
}  // namespace hexane::cli

int main(int argc, char** argv) try {
  hexane::Temporary::remove_all_on_signals();
  hexane::track_inputs();
  hexane::set_option_spelling(hexane::device::as_flag);
  hexane::cli::execute(argc, argv);
  return 0;
} catch (const std::exception& exception) {
  const hexane::Error error = hexane::as_error(exception);
  hexane::cli::print_message(std::string("error: ") + error.what());
  return static_cast<int>(error.code());
}
