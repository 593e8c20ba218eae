// Fixes the shapes of a model's inputs, or their values.
#include <set>
#include <sstream>

#include "compiler/import/onnx/source.h"
#include "runtime/base/arrays.h"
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

void make_constant(OnnxSource& source, const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::string name = text.substr(0, equals);
  const std::vector<const onnx::ValueInfoProto*> inputs = real_inputs(source.graph);
  const auto input = std::ranges::find(inputs, name, &onnx::ValueInfoProto::name);
  if (source.constants.contains(name) && equals != text.npos)
    fail(Code::kUsage, "--fix {}: that is a constant already, or is given twice", text);
  if (equals == text.npos || input == inputs.end() || !(*input)->type().has_tensor_type()) {
    fail(Code::kUsage, "--fix takes NAME=VALUE, not '{}'; the model's inputs are {}", text,
         join(inputs, ", ", &onnx::ValueInfoProto::name));
  }
  std::vector<double> numbers;
  std::istringstream items(lowercase(text.substr(equals + 1)) + ",");
  for (std::string item; std::getline(items, item, ',');) {
    std::istringstream digits(item == "true" ? "1" : item == "false" ? "0" : item);
    if (!(digits >> numbers.emplace_back()) || !digits.eof())
      fail(Code::kUsage, "--fix {}: '{}' is not a number", text, item);
  }

  // The numbers decide the size of an axis that the model leaves open.
  const auto count = std::ssize(numbers);
  TensorSpec spec = declared_spec(**input);
  if (!(*input)->type().tensor_type().has_shape() && count > 1) spec.shape = {count};
  const auto open = std::ranges::find_if(spec.shape, [](int64_t size) { return size < 0; });
  for (int64_t& size : spec.shape) size = size < 0 ? 1 : size;
  if (open != spec.shape.end()) *open = std::max<int64_t>(count / std::max<int64_t>(element_count(spec.shape), 1), 1);
  if (count != 1 && count != element_count(spec.shape))
    fail(Code::kUsage, "--fix gives {} numbers for {}; give one, or all", count, to_string(spec));
  const Tensor given = make_tensor(DataType::kFloat64, count == 1 ? Shape() : spec.shape, numbers);
  source.constants[name] = std::make_shared<Tensor>(
      within("--fix " + text, [&] { return broadcast(converted(given, spec.type), spec.shape); }));
  source.graph.add_initializer()->set_name(name);  // which makes it no real input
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
