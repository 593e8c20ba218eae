// Inlines a model's own functions.
#include <map>
#include <tuple>

#include "compiler/import/onnx/census.h"
#include "compiler/import/onnx/source.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Fills in the attributes that refer to the function's own, and drops those that have no value.
void bind_attributes(onnx::NodeProto& node, const onnx::NodeProto& call, const onnx::FunctionProto& function) {
  google::protobuf::RepeatedPtrField<onnx::AttributeProto> attributes;
  attributes.Swap(node.mutable_attribute());
  for (onnx::AttributeProto& attribute : attributes) {
    const onnx::AttributeProto* value =
        attribute.ref_attr_name().empty() ? &attribute : find_attribute(call, attribute.ref_attr_name());
    for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
      if (value == nullptr && fallback.name() == attribute.ref_attr_name()) value = &fallback;
    }
    if (value != nullptr) (*node.add_attribute() = *value).set_name(attribute.name());
  }
}

class Inliner {
 public:
  Inliner(const onnx::ModelProto& model, Names& names) : names_(names) {
    for (const auto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

  void expand(Nodes& nodes, int depth) {
    Nodes written;
    written.Swap(&nodes);
    for (onnx::NodeProto& node : written) add(node, nodes, depth);
  }

 private:
  void add(onnx::NodeProto& node, Nodes& nodes, int depth) {
    constexpr int kMaxDepth = 64;
    if (depth > kMaxDepth)
      fail("its functions nest more than {} deep, or '{}' calls itself", kMaxDepth, node.op_type());
    if (++count_ > kMaxNodes)
      fail("its functions expand to over the limit of {} nodes; split it into smaller models", kMaxNodes);
    const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
    if (called != functions_.end()) {
      for (onnx::NodeProto& inner : body(node, *called->second)) add(inner, nodes, depth + 1);
      return;
    }
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) expand(*attribute.mutable_g()->mutable_node(), depth + 1);
    }
    nodes.Add(std::move(node));
  }

  Nodes body(const onnx::NodeProto& call, const onnx::FunctionProto& function) {
    const std::string prefix = (call.name().empty() ? call.op_type() : call.name()) + "/";
    std::map<std::string, std::string> renamed{{"", ""}};
    for (int i = 0; i < function.input_size(); ++i) renamed[function.input(i)] = input_at(call, i);
    Nodes copies;  // for the outputs that are also inputs, or other outputs
    for (int i = 0; i < std::min(function.output_size(), call.output_size()); ++i) {
      if (!call.output(i).empty() && !renamed.emplace(function.output(i), call.output(i)).second)
        copies.Add(make_node("Identity", {renamed[function.output(i)]}, call.output(i)));
    }
    Nodes nodes = function.node();
    for (onnx::NodeProto& node : nodes) {
      for_each_name(node, [&](std::string& name) {
        if (!renamed.contains(name)) renamed[name] = names_.unique(prefix + name);
        name = renamed[name];
      });
      for_each_node(node, [&](onnx::NodeProto& inner) { bind_attributes(inner, call, function); });
      node.set_name(prefix + (node.name().empty() ? node.op_type() : node.name()));
    }
    nodes.MergeFrom(copies);
    return nodes;
  }

  Names& names_;
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> functions_;
  int count_ = 0;
};

}  // namespace

void inline_functions(onnx::ModelProto& model, Names& names) {
  Inliner(model, names).expand(*model.mutable_graph()->mutable_node(), 0);
  for (const auto& function : model.functions()) {
    for (const auto& opset : function.opset_import()) {
      if (std::ranges::count(model.opset_import(), opset.domain(), &onnx::OperatorSetIdProto::domain) == 0)
        *model.add_opset_import() = opset;
    }
  }
  model.clear_functions();
}

}  // namespace hexane
