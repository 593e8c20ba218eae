// Reads the context binaries in ExecuTorch's .pte programs.
#include <cstring>
#include <map>
#include <set>

#include "compiler/import/foreign/foreign.h"
#include "compiler/import/foreign/precompiled.h"
#include "compiler/import/foreign/pte_generated.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

void require(bool condition) {
  if (!condition) fail("the ExecuTorch program is damaged or truncated");
}

template <typename T>
T number_at(Bytes bytes, size_t offset) {
  T number{};
  require(bytes.size() >= offset + sizeof(T));
  std::memcpy(&number, &bytes[offset], sizeof(T));
  return number;
}

template <typename T>
auto element(const flatbuffers::Vector<T>* list, uint32_t index) {
  require(list != nullptr && index < list->size());
  return list->Get(index);
}

// Null unless the bytes are a sound FlatBuffer of this table. They must be aligned.
template <typename Table>
const Table* root_of(Bytes bytes) {
  flatbuffers::Verifier verifier(bytes.data(), std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  return bytes.size() >= 8 && verifier.VerifyBuffer<Table>(nullptr) ? flatbuffers::GetRoot<Table>(bytes.data())
                                                                    : nullptr;
}

std::vector<uint8_t> copy_of(const auto& bytes) { return {bytes.data(), bytes.data() + bytes.size()}; }

Bytes delegate_data(Bytes file, const pte::Program& program, const pte::DataReference& reference) {
  if (!reference.in_segment()) return bytes_of(*element(program.inline_data(), reference.index())->data());
  require(as_text(file).substr(8, 4) == "eh00");
  const pte::Segment& segment = *element(program.segments(), reference.index());
  for (const uint64_t skip : {number_at<uint64_t>(file, 24), segment.offset()}) {
    require(skip <= file.size());
    file = file.subspan(skip);
  }
  require(segment.size() <= file.size());
  return file.first(segment.size());
}

// Up to ExecuTorch 0.4 the data is the binary, and in 0.5 a FlatBuffer. Since then it has a header with the binary's
// size: of 20 bytes up to 1.1, and of 256 from 1.2.
std::vector<uint8_t> context_binary(Bytes data) {
  constexpr uint32_t kHeaderMagic = 0x5678ABCD;
  if (number_at<uint32_t>(data, 0) == kHeaderMagic) {
    const auto size = number_at<uint64_t>(data, 12);
    require(size <= data.size() && data.size() - size >= 20);
    return copy_of(data.subspan(data.size() - size >= 256 ? 256 : 20, size));
  }
  std::vector<uint8_t> aligned = copy_of(data);
  if (const auto* wrapped = root_of<pte::SignedBinary>(aligned)) return copy_of(*wrapped->data());
  return aligned;
}

Artefact target_of(const pte::Delegate& delegate) {
  Artefact target{"pte"};
  if (delegate.compile_specs() == nullptr) return target;
  const auto known = [](int number) { return number > 0 ? std::optional(number) : std::nullopt; };
  for (const pte::CompileSpec* spec : *delegate.compile_specs()) {
    const std::vector<uint8_t> aligned = copy_of(*spec->value());
    const auto* options = spec->key()->str() == "qnn_compile_spec" ? root_of<pte::QnnOptions>(aligned) : nullptr;
    if (options == nullptr || options->soc() == nullptr) continue;
    target.soc_model = known(options->soc()->model());
    if (options->soc()->htp() == nullptr) continue;
    target.arch = known(options->soc()->htp()->arch());
    target.vtcm_mb = known(options->soc()->htp()->vtcm_mb());
  }
  return target;
}

const pte::Program* program_in(Bytes file) {
  if (file.size() < 12 || as_text(file).substr(4, 4) != "ET12") return nullptr;
  const auto* program = root_of<pte::Program>(file);
  require(program != nullptr);
  return program;
}

TensorSpec tensor_spec(std::string name, const pte::Value& value) {
  using enum DataType;
  static const std::map<int, DataType> types = {{0, kUint8}, {1, kInt8},    {2, kInt16},   {3, kInt32},
                                                {4, kInt64}, {5, kFloat16}, {6, kFloat32}, {7, kFloat64},
                                                {11, kBool}, {27, kUint16}, {28, kUint32}};
  const pte::Tensor* tensor = value.content_as_Tensor();
  if (tensor == nullptr || !types.contains(tensor->scalar_type())) fail("{} is not a tensor of a supported type", name);
  TensorSpec spec{std::move(name), types.at(tensor->scalar_type()), {tensor->sizes()->begin(), tensor->sizes()->end()}};
  spec.bytes();
  return spec;
}

std::vector<const pte::Instruction*> instructions_of(const pte::Plan& plan) {
  std::vector<const pte::Instruction*> all;
  for (const pte::Chain* chain : *plan.chains()) {
    if (chain->instructions() != nullptr)
      all.insert(all.end(), chain->instructions()->begin(), chain->instructions()->end());
  }
  return all;
}

// Adds the plan as a method, or says why it cannot be one.
std::optional<std::string> add_method(Bytes file, const pte::Program& program, const pte::Plan& plan,
                                      Precompiled& result) {
  const std::vector<const pte::Instruction*> instructions = instructions_of(plan);
  const pte::DelegateCall* call = instructions.size() == 1 ? instructions[0]->action_as_DelegateCall() : nullptr;
  if (call == nullptr) return "it needs ExecuTorch's own kernels, or is not a single call to QNN";
  const pte::Delegate& delegate = *element(plan.delegates(), call->delegate());
  if (delegate.id()->str() != "QnnBackend") return formatted("it is for {}, not QNN", delegate.id()->str());

  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  for (const uint32_t id : *call->arguments()) {
    const auto input = std::find(plan.inputs()->begin(), plan.inputs()->end(), id);
    const auto output = std::find(plan.outputs()->begin(), plan.outputs()->end(), id);
    if (input != plan.inputs()->end()) {
      inputs.push_back(tensor_spec(formatted("input_{}", input - plan.inputs()->begin()), *element(plan.values(), id)));
    } else if (output != plan.outputs()->end()) {
      outputs.push_back(
          tensor_spec(formatted("output_{}", output - plan.outputs()->begin()), *element(plan.values(), id)));
    } else {
      return "it keeps state or constants outside its context binary";
    }
  }
  const Artefact target = target_of(delegate);
  if (target.soc_model) result.soc_model = target.soc_model;
  if (target.vtcm_mb) result.vtcm_mb = target.vtcm_mb;
  auto binary = std::make_shared<std::vector<uint8_t>>(context_binary(delegate_data(file, program, *delegate.data())));
  result.methods.push_back(wrap_graph({plan.name()->str(), std::move(binary)}, std::move(inputs), std::move(outputs)));
  return std::nullopt;
}

}  // namespace

std::optional<std::vector<Artefact>> survey_pte(Bytes file) {
  const pte::Program* program = program_in(file);
  if (program == nullptr) return std::nullopt;
  std::vector<Artefact> artefacts;
  std::set<std::pair<bool, uint32_t>> binaries;  // which methods may share
  for (const pte::Plan* plan : *program->plans()) {
    if (plan->delegates() == nullptr) continue;
    for (const pte::Delegate* delegate : *plan->delegates()) {
      if (delegate->id()->str() != "QnnBackend") continue;
      const Artefact target = target_of(*delegate);
      const auto chip = [](const Artefact& of) { return std::tie(of.soc_model, of.arch, of.vtcm_mb); };
      const auto same = std::ranges::find(artefacts, chip(target), chip);
      Artefact& artefact = same != artefacts.end() ? *same : artefacts.emplace_back(target);
      if (artefact.methods.empty() || artefact.methods.back() != plan->name()->str())
        artefact.methods.push_back(plan->name()->str());
      if (binaries.emplace(delegate->data()->in_segment(), delegate->data()->index()).second)
        artefact.binary_bytes += context_binary(delegate_data(file, *program, *delegate->data())).size();
    }
  }
  return artefacts;
}

std::optional<Precompiled> read_pte(const ModelFile& file) {
  return file.read([](Bytes bytes) -> std::optional<Precompiled> {
    const pte::Program* program = program_in(bytes);
    if (program == nullptr) return std::nullopt;
    Precompiled result;
    std::vector<std::string> left_out;
    for (const pte::Plan* plan : *program->plans()) {
      if (instructions_of(*plan).empty()) continue;  // it only returns a constant
      if (const auto reason = add_method(bytes, *program, *plan, result))
        left_out.push_back(formatted("'{}': {}", plan->name()->str(), *reason));
    }
    if (result.methods.empty()) {
      fail("none of its methods runs wholly in a QNN context binary ({}); compile the source model instead",
           join(left_out, "; "));
    }
    for (const std::string& method : left_out) log::note("leaving out the method {}", method);
    return result;
  });
}

}  // namespace hexane
