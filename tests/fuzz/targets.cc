// A libFuzzer target for each of our parsers; HEXANE_FUZZ names one. A parser may refuse its input with an Error, and
// anything else is a finding.
#include <cstring>
#include <fstream>
#include <map>

#include "app/files/image.h"
#include "app/files/input_list.h"
#include "app/files/labels.h"
#include "app/files/log_file.h"
#include "compiler/import/checkpoint/open.h"
#include "compiler/import/checkpoint/vocabulary.h"
#include "compiler/import/foreign/foreign.h"
#include "compiler/import/foreign/precompiled.h"
#include "compiler/import/lora/lora.h"
#include "compiler/import/onnx/encodings.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/import/text_file.h"
#include "compiler/models/transformer.h"
#include "compiler/pipeline/request.h"
#include "device/log_reader.h"
#include "device/manifest.h"
#include "device/protocol.h"
#include "dsp/kernels.h"
#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/npy.h"
#include "runtime/package/header.h"
#include "runtime/package/plans.h"
#include "runtime/session/session.h"
#include "runtime/soc/soc.h"
#include "runtime/text/template.h"
#include "sim/address.h"
#include "sim/settings.h"
#include "sim/skel_file.h"

namespace hexane {
namespace {

Path saved(Bytes bytes, const char* name = "input") {
  static const TemporaryFolder folder;
  std::ofstream(folder.path() / name, std::ios::binary) << as_text(bytes);
  return folder.path() / name;
}

// Of a text file and another, with a zero between them.
Path saved_pair(Bytes bytes, const char* first, const char* second) {
  const size_t cut = std::min(as_text(bytes).find('\0'), bytes.size());
  saved(bytes.subspan(std::min(cut + 1, bytes.size())), second);
  return saved(bytes.first(cut), first).parent_path();
}

template <typename T>
T take(Bytes& bytes) {
  if (bytes.size() < sizeof(T)) fail("too short");
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes = bytes.subspan(sizeof(T));
  return value;
}

// With the header's checksum put right, or no change would get past it.
void fuzz_package(Bytes bytes) {
  std::vector<uint8_t> file(bytes.begin(), bytes.end());
  auto header = take<PackageHeader>(bytes);
  const size_t end = sizeof(header) + std::min<size_t>(header.index_bytes, bytes.size());
  header.hash = hash(Bytes(file).first(end).subspan(kHashedFrom));
  std::memcpy(file.data(), &header, sizeof(header));
  const Package package(saved(file));
  for (const auto& target : package.index().targets) cpu_nodes(*target);
}

void fuzz_command(Bytes bytes) {
  constexpr uint32_t kBytes = 128 << 10;  // which holds the smallest language model
  const auto command = take<wire::Command>(bytes);
  wire::Memory memory{.step = take<wire::Step>(bytes)};
  for (wire::Memory::Region& region : memory.regions) region.size = kBytes;
  if (!command.fits(memory) || command.sharing(memory.step) == wire::Sharing::kIdle) return;
  std::vector<std::vector<uint8_t>> buffers;
  for (wire::Memory::Region& region : memory.regions) {
    region.data = buffers.emplace_back(kBytes).data();
    std::ranges::copy(bytes.first(std::min<size_t>(bytes.size(), kBytes)), region.data);
  }
  kernels::Worker worker;
  kernels::TileParts parts;
  kernels::run(command, memory, {0, 1}, worker);
  kernels::join(command, memory, parts);
}

void use_vocabulary(Bytes vocabulary) {
  const llm::Tokenizer tokenizer(vocabulary);
  for (const llm::Token token : tokenizer.encode("the cat's 12 caf\u00e9s\n<|im_end|>")) tokenizer.piece(token, true);
}

void fuzz_tokenizer(Bytes bytes) {
  if (!as_text(bytes).starts_with('{')) return use_vocabulary(bytes);
  const Path folder = saved_pair(bytes, "tokenizer.json", "tokenizer_config.json");
  use_vocabulary(within("folder", [&] { return vocabulary_of_folder(folder); }));
}

Checkpoint read_weights(const Path& path) {
  auto checkpoint = open_checkpoint(path, {}, {});
  for (const Value& value : transformer_graph(checkpoint, 64).values) {
    if (!value.weights || !value.name.starts_with("model.layers.0.")) continue;
    value.weights->read(0, 1);
    if (const auto& blocks = value.weights->parts.front().blocks) blocks();
  }
  return checkpoint;
}

// The base is a small model with a tied head, whose weights are all 1.
void fuzz_adapter(Bytes bytes) {
  constexpr int64_t kSize = 32;
  Checkpoint checkpoint{.config = {}, .gguf = {"llama"}};
  const auto add = [&](const std::string& name, const std::string& gguf_name, int64_t columns) {
    checkpoint.tensors[name] = {name, kSize,
                                [=](int64_t, int64_t count) { return std::vector(count * columns, 1.0F); }};
    checkpoint.gguf.tensors[gguf_name] = {name, [](int64_t row) { return row ^ 1; }};
  };
  add(kEmbeddingTensor, "token_embd.weight", kSize);
  add("model.layers.0.self_attn.q_proj.weight", "blk.0.attn_q.weight", kSize);
  add("model.layers.0.self_attn.q_proj.bias", "blk.0.attn_q.bias", 1);
  Merger merger(checkpoint);
  if (as_text(bytes).starts_with('{')) {
    merge_peft_adapter(merger, saved_pair(bytes, "adapter_config.json", "input"), "input");
  } else {
    merge_gguf_adapter(merger, saved(bytes));
  }
  for (const auto& [name, part] : checkpoint.tensors) part.read(0, part.rows);
}

void fuzz_template(Bytes bytes) {
  const llm::TemplateVariable variables[] = {{"bos_token", "<s>"}, {"eos_token", "</s>"}};
  const llm::Message messages[] = {
      {"system", "Be brief."}, {"user", " caf\u00e9? "}, {"assistant", "<think>a</think>b"}};
  llm::render_chat(as_text(bytes), variables, messages, {});
}

void fuzz_foreign(Bytes bytes) {
  survey(bytes);
  const ModelFile file{saved(bytes)};
  if (!read_pte(file)) read_context_model(file);
}

void import_model(const Path& path) {
  within("model", [&] { return OnnxModel(ModelFile{path}).import({}, OnnxModel::Reading::kForNpu); });
}

// The parser comes first by itself, since `within` would turn any of its exceptions into an Error.
void fuzz_encodings(Bytes bytes) {
  aimet::parse(as_text(bytes).substr(0, as_text(bytes).find('\0')));
  import_model(saved_pair(bytes, "model.encodings", "model.onnx") / "model.onnx");
}

void fuzz_message(Bytes bytes) {
  auto message = device::Message::receive([&](std::span<uint8_t> to) {
    for (uint8_t& byte : to) byte = take<uint8_t>(bytes);
  });
  if (message.tag() == device::Tag::kOpen) message.take<Device>();
  message.take<std::vector<Tensor>>();
}

// The flags that have a syntax of their own. A model follows the text of --fix, after a zero.
void fuzz_flags(Bytes bytes) {
  const int which = take<uint8_t>(bytes);
  const size_t cut = std::min(as_text(bytes).find('\0'), bytes.size());
  const Strings texts{std::string(as_text(bytes.first(cut)))};
  const ModelFile model{"model.onnx", bytes.subspan(std::min(cut + 1, bytes.size()))};
  CompileOptions options;
  options.socs = {"SA8295"};
  (which == 'c' ? options.cameras : which == 'l' ? options.max_lengths : options.shapes) = texts;
  if (which == 'f') {
    const OnnxModel fixed(model, texts);
  } else {
    const Request request(model, options);
  }
}

// Those that read lines. The list's paths are kept inside its folder.
void fuzz_lines(Bytes bytes) {
  const int which = take<uint8_t>(bytes);
  if (which == 'm') device::parse_manifest(as_text(bytes));
  if (which == 'i' && as_text(bytes).find_first_of("/\\") == std::string_view::npos) read_input_list(saved(bytes));
  if (which == 'u') (void)sim::Uri(std::string(as_text(bytes)));
  if (which == 'f') sim::parse_faults(std::string(as_text(bytes)));
}

// The parsers come first by themselves, as for encodings.
void fuzz_labels(Bytes bytes) {
  const int which = take<uint8_t>(bytes);
  if (which == 'd') labels_of_document(as_text(bytes));
  if (which == 'l') labels_of_lines(lines_of(as_text(bytes)));
  if (which == 'f') read_labels(saved(bytes));
}

void fuzz_log(Bytes bytes) {
  read_log(saved(bytes), [](std::string_view, std::string_view log) { device::explain_log(log); });
}

void fuzz_socs(Bytes bytes) {
  std::vector<Soc> rows;
  static const SocTable table;
  try {
    table.find(as_text(bytes));
  } catch (const Error&) {
    merge_soc_file(as_text(bytes), rows);
  }
}

const std::map<std::string, void (*)(Bytes)>& targets() {
  static const std::map<std::string, void (*)(Bytes)> all{
      {"adapter", fuzz_adapter},
      {"command", fuzz_command},
      {"encodings", fuzz_encodings},
      {"flags", fuzz_flags},
      {"foreign", fuzz_foreign},
      {"gguf", [](Bytes bytes) { use_vocabulary(read_weights(saved(bytes, "model.gguf")).vocabulary()); }},
      {"image", [](Bytes bytes) { decode_image(bytes); }},
      {"labels", fuzz_labels},
      {"lines", fuzz_lines},
      {"log", fuzz_log},
      {"message", fuzz_message},
      {"npy", [](Bytes bytes) { parse_npy(bytes); }},
      {"onnx", [](Bytes bytes) { import_model(saved(bytes)); }},
      {"package", fuzz_package},
      {"safetensors", [](Bytes bytes) { read_weights(saved_pair(bytes, "config.json", "model.safetensors")); }},
      {"skel", [](Bytes bytes) { sim::read_skel(saved(bytes), true); }},
      {"socs", fuzz_socs},
      {"template", fuzz_template},
      {"tokenizer", fuzz_tokenizer},
  };
  return all;
}

}  // namespace
}  // namespace hexane

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {  // NOLINT(readability-identifier-naming)
  static const auto target = hexane::targets().at(hexane::environment("HEXANE_FUZZ").value());
  target({data, size});
  return 0;
} catch (const hexane::Error&) {
  return 0;
} catch (const hexane::sim::Failure&) {
  return 0;
}
