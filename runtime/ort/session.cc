#include "runtime/ort/session.h"

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/log.h"

namespace hexane::ort {
namespace {

constexpr const char* kLibraryName = "libonnxruntime.so";

void forward_log(void*, OrtLoggingLevel, const char*, const char*, const char*, const char* message) {
  log::debug("ONNX Runtime: {}", message);
}

Ort::Env* start() {
  const Path path = environment("HEXANE_ONNXRUNTIME").value_or(find_installed(kLibraryName).value_or(kLibraryName));
  const Library library =
      within("this needs ONNX Runtime; `pip install onnxruntime` and set HEXANE_ONNXRUNTIME to its libonnxruntime.so",
             [&] { return Library(path); });
  const OrtApiBase* base = library.get<decltype(OrtGetApiBase)>("OrtGetApiBase")();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    fail("{} is ONNX Runtime {}; Hexane needs 1.{} or newer", path.string(), base->GetVersionString(), ORT_API_VERSION);
  }
  Ort::InitApi(api);
  auto* env = new Ort::Env(ORT_LOGGING_LEVEL_WARNING, "hexane", forward_log, nullptr);
  env->DisableTelemetryEvents();
  return env;
}

// Never destroyed: sessions may be closed from other static destructors.
Ort::Env& shared_env() {
  static Ort::Env* const env = start();
  return *env;
}

Ort::Session create(Bytes model, const Options& options) {
  const Ort::Env& env = shared_env();
  Ort::SessionOptions settings;
  settings.SetIntraOpNumThreads(options.threads);
  settings.SetGraphOptimizationLevel(options.optimise ? ORT_ENABLE_ALL : ORT_DISABLE_ALL);
  settings.AddConfigEntry("session.intra_op.allow_spinning", "0");
  return {env, model.data(), model.size(), settings};
}

std::vector<const char*> pointers(const std::vector<std::string>& names) {
  std::vector<const char*> result;
  result.reserve(names.size());
  for (const std::string& name : names) result.push_back(name.c_str());
  return result;
}

}  // namespace

struct Session::State {
  Ort::Session session;
  std::vector<std::string> inputs = session.GetInputNames();
  std::vector<std::string> outputs = session.GetOutputNames();
};

Session::Session(Bytes model, const Options& options) : state_(new State{create(model, options)}) {}

Session::~Session() = default;

const std::string& Session::output_name(size_t output) const { return state_->outputs.at(output); }

std::optional<TensorSpec> Session::output_spec(size_t output) const {
  const std::string& name = output_name(output);
  const Ort::TypeInfo type = state_->session.GetOutputTypeInfo(output);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) fail("'{}' is not a tensor", name);
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  const Shape shape = tensor.GetShape();
  if (!tensor.HasShape() || std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) return std::nullopt;
  return TensorSpec{name, static_cast<DataType>(tensor.GetElementType()), shape};
}

std::vector<Tensor> Session::run(std::span<const Tensor* const> inputs) const {
  if (inputs.size() != state_->inputs.size())
    fail("{} inputs for a model with {}", inputs.size(), state_->inputs.size());
  const Ort::MemoryInfo cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  std::vector<Ort::Value> values;
  for (const Tensor* input : inputs) {
    values.push_back(Ort::Value::CreateTensor(cpu, const_cast<uint8_t*>(input->bytes().data()), input->bytes().size(),
                                              input->shape().data(), input->shape().size(),
                                              static_cast<ONNXTensorElementDataType>(input->type())));
  }
  std::vector<Tensor> outputs;
  for (const Ort::Value& value : state_->session.Run({}, pointers(state_->inputs).data(), values.data(), values.size(),
                                                     pointers(state_->outputs).data(), state_->outputs.size())) {
    const auto tensor = value.GetTensorTypeAndShapeInfo();
    outputs.emplace_back(static_cast<DataType>(tensor.GetElementType()), tensor.GetShape(),
                         Bytes(static_cast<const uint8_t*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()));
  }
  return outputs;
}

}  // namespace hexane::ort
