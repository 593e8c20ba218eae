#include "compiler/import/onnx/outputs.h"

#include "compiler/import/onnx/writer.h"
#include "runtime/base/error.h"

namespace hexane {

std::vector<uint8_t> with_outputs(Bytes model, const std::vector<std::string>& names) {
  onnx::ModelProto proto;
  if (model.size() > INT32_MAX || !proto.ParseFromArray(model.data(), static_cast<int>(model.size())))
    fail("the package has an ONNX model that is damaged; compile it again");
  proto.mutable_graph()->clear_output();
  for (const std::string& name : names) proto.mutable_graph()->add_output()->set_name(name);
  return serialised(proto);
}

}  // namespace hexane
