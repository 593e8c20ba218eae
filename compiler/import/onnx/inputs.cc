// Fixes the shapes of a model's inputs.
#include <set>

#include "compiler/import/onnx/source.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

using Dimension = onnx::TensorShapeProto::Dimension;

bool is_fixed(const Dimension& dimension) { return dimension.has_dim_value() && dimension.dim_value() >= 0; }

const auto& dimensions(const onnx::ValueInfoProto& input) { return input.type().tensor_type().shape().dim(); }

std::string declared_shape(const onnx::ValueInfoProto& input) {
  return join(dimensions(input), "x", [](const Dimension& dimension) {
    if (is_fixed(dimension)) return std::to_string(dimension.dim_value());
    return formatted("<{}>", dimension.dim_param().empty() ? "?" : dimension.dim_param());
  });
}

void check_given(const onnx::ValueInfoProto& input, const Shape& shape, std::map<std::string, int64_t>& symbols) {
  if (!input.type().tensor_type().has_shape()) return;
  const auto agrees = [&](const Dimension& dimension, int64_t size) {
    if (!dimension.dim_param().empty()) symbols.emplace(dimension.dim_param(), size);
    return !is_fixed(dimension) || dimension.dim_value() == size;
  };
  if (!std::ranges::equal(dimensions(input), shape, agrees)) {
    fail(Code::kUsage, "--shape gives {} for input '{}', but the model declares {}", to_string(shape), input.name(),
         declared_shape(input));
  }
}

Shape default_shape(const onnx::ValueInfoProto& input, const std::map<std::string, int64_t>& symbols) {
  if (!input.type().tensor_type().has_shape()) {
    fail(Code::kUsage, "input '{}' has no shape; give it with --shape {}=...", input.name(), input.name());
  }
  Shape shape;
  for (const Dimension& dimension : dimensions(input)) {
    if (is_fixed(dimension)) {
      shape.push_back(dimension.dim_value());
    } else if (symbols.contains(dimension.dim_param())) {
      shape.push_back(symbols.at(dimension.dim_param()));
    } else if (shape.empty()) {
      shape.push_back(1);
    } else {
      fail(Code::kUsage, "input '{}' is {}, but shapes must be static; fix it with --shape {}={}", input.name(),
           declared_shape(input), input.name(), declared_shape(input));
    }
  }
  if (!std::ranges::all_of(dimensions(input), is_fixed)) {
    log::note("input '{}' is {}; compiling for {} (--shape chooses another)", input.name(), declared_shape(input),
              to_string(shape));
  }
  return shape;
}

}  // namespace

std::vector<const onnx::ValueInfoProto*> real_inputs(const onnx::GraphProto& graph) {
  std::set<std::string> weights;
  for (const auto& initializer : graph.initializer()) weights.insert(initializer.name());
  std::vector<const onnx::ValueInfoProto*> inputs;
  for (const auto& input : graph.input()) {
    if (!weights.contains(input.name())) inputs.push_back(&input);
  }
  return inputs;
}

std::vector<TensorSpec> fix_inputs(const onnx::GraphProto& graph, const ShapesByName& shapes) {
  const std::vector<const onnx::ValueInfoProto*> inputs = real_inputs(graph);
  std::map<std::string, int64_t> symbols;
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(inputs, name, &onnx::ValueInfoProto::name);
    if (input == inputs.end()) {
      fail(Code::kUsage, "--shape names '{}', but the model's inputs are {}", name,
           join(inputs, ", ", &onnx::ValueInfoProto::name));
    }
    check_given(**input, shape, symbols);
  }

  std::vector<TensorSpec> specs;
  for (const onnx::ValueInfoProto* input : inputs) {
    if (!input->type().has_tensor_type()) fail("input '{}' is not a tensor", input->name());
    TensorSpec& spec = specs.emplace_back(declared_spec(*input));
    spec.shape = shapes.contains(spec.name) ? shapes.at(spec.name) : default_shape(*input, symbols);
  }
  return specs;
}

}  // namespace hexane
