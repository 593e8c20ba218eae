#include "compiler/engines/hvx/lower.h"

#include <cmath>

#include "compiler/engines/hvx/packing.h"
#include "compiler/graph/arrays.h"
#include "runtime/base/error.h"

namespace hexane::hvx {
namespace {

using wire::Layout;

// Up to here Gemv takes fewer packets than Gemm, which pays for all 32 lanes.
constexpr uint32_t kMaxGemvPixels = 8;

// For a tensor whose readers have no preference.
Layout natural_layout(const Shape& shape) {
  return shape.empty() ? Layout{1, 1, 1} : ops::split_at(shape, shape.size() > 1 ? 1 : 0);
}

// A window of one dimension slides along x.
wire::Patches patches_of(const ops::Window& window, const Shape& input, const Shape& output, int fill) {
  const auto axis = [&](size_t from_end) -> wire::Axis {
    if (from_end > window.axes.size()) return {1, 1};
    const ops::Window::Axis& a = *(window.axes.end() - from_end);
    const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
    return {narrow(*(input.end() - from_end)),
            narrow(*(output.end() - from_end)),
            narrow(a.kernel),
            narrow(a.stride),
            narrow(a.dilation),
            narrow(a.pad_before)};
  };
  wire::Patches patches{};
  patches.planes = natural_layout(input).planes();
  patches.batch = input[0];
  patches.y = axis(2);
  patches.x = axis(1);
  patches.fill = fill;
  if (!patches.y.valid() || !patches.x.valid()) fail("its window reaches too far for the kernels");
  return patches;
}

// How many values each window along an axis averages.
std::vector<int64_t> window_sizes(const ops::Window::Axis& axis, int64_t input, int64_t output, bool counts_padding) {
  const int64_t first = counts_padding ? -axis.pad_before : 0;
  const int64_t end = counts_padding ? input + axis.pad_after : input;
  std::vector<int64_t> sizes(output);
  for (int64_t position = 0; position < output; ++position) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t source = position * axis.stride - axis.pad_before + tap * axis.dilation;
      sizes[position] += source >= first && source < end;
    }
  }
  return sizes;
}

class Lowerer {
 public:
  Lowerer(const Graph& graph, Constants& constants) : graph_(graph), constants_(constants) {}

  Lowered run() && {
    for (const ValueId id : graph_.inputs) {
      if (graph_.values[id].type != DataType::kFloat32)
        fail("the hvx engine takes float32 inputs, not {}", to_string(graph_.values[id]));
      result_.storage_of[id] = add_storage({});  // its first reader chooses the layout
    }
    for (; position_ < graph_.nodes.size(); ++position_) {
      within(node().description(), [&] { std::visit([&](const auto& op) { lower(op); }, node().op); });
    }
    for (const ValueId id : graph_.outputs) {
      if (graph_.values[id].constant)
        fail("output '{}' is a constant, which the hvx engine does not return", graph_.values[id].name);
    }
    for (const auto& [id, storage] : result_.storage_of) layout_of(id);
    return std::move(result_);
  }

 private:
  void lower(const ops::Conv& op) { multiply(op.window, input().shape, output().shape); }

  void lower(const ops::Linear&) {
    const Channels channels = *channels_of(graph_, node());
    const Layout wanted = channels.input;
    const Layout stored = result_.storages[result_.storage_of.at(node().inputs[0])].layout;
    if (wanted.inner == 1 && stored.outer == wanted.outer && stored.inner > 1) {
      // A flattened image is read where it lies, by a window that covers it.
      multiply({{{stored.inner}}}, {stored.outer, stored.channels, stored.inner},
               {stored.outer, channels.output.channels, 1});
    } else {
      multiply({{{1}}}, {wanted.outer, wanted.channels, wanted.inner},
               {wanted.outer, channels.output.channels, wanted.inner});
    }
  }

  void lower(const ops::Add&) {
    const ValueId variable = node().inputs[input().constant ? 1 : 0];
    add({node().inputs[0], node().inputs[1]}, layout_of(variable), node().relu);
  }

  void lower(const ops::Relu&) { add({node().inputs[0]}, layout_of(node().inputs[0]), true); }

  void lower(const ops::MaxPool& op) { pool(op.window, {}, /*fill=*/0); }

  void lower(const ops::AveragePool& op) {
    // One factor for each output pixel: the product of the window's sizes along the axes, repeated for the batch.
    std::vector<int64_t> sizes(input().shape[0], 1);
    for (size_t i = 0; i < op.window.axes.size(); ++i) {
      const std::vector along =
          window_sizes(op.window.axes[i], input().shape[i + 2], output().shape[i + 2], op.counts_padding);
      std::vector<int64_t> products;
      for (const int64_t size : sizes) {
        for (const int64_t other : along) products.push_back(size * other);
      }
      sizes = std::move(products);
    }
    std::vector<wire::Scale> scales(natural_layout(output().shape).vectors() * wire::kLanes);
    std::ranges::transform(sizes, scales.begin(), [&](int64_t size) { return mean_scale(size); });

    wire::Pool command{};
    command.reduction = wire::kMean;
    command.scales = constants_.add(bytes_of(scales));
    command.bias = mean_bias(op.window.taps());
    pool(op.window, command, input().encoding->zero_point);
  }

  void lower(const ops::GlobalMaxPool&) { global_pool(wire::kMax); }
  void lower(const ops::GlobalAveragePool&) { global_pool(wire::kMean); }

  void lower(const ops::Reshape&) { result_.storage_of[node().outputs[0]] = result_.storage_of.at(node().inputs[0]); }

  void lower(const ops::Onnx&) { fail("{}", *refusal(graph_, node())); }

  void multiply(const ops::Window& window, const Shape& input_shape, const Shape& output_shape) {
    const Encoding& from = *input().encoding;
    const Channels channels = *channels_of(graph_, node());
    Filters filters{.weights = input(1).constant->values<int8_t>(),
                    .biases = input(2).constant->values<int32_t>(),
                    .factors = {},
                    .inputs = static_cast<uint32_t>(input_shape[1]),
                    .groups = channels.groups,
                    .taps = static_cast<uint32_t>(window.taps()),
                    .input_zero_point = from.zero_point};
    for (const double scale : input(1).encoding->scales)
      filters.factors.push_back(scale * from.scale() / output().encoding->scale());

    const auto finish = [&](auto packed) {
      packed.command.filters = result_.filters_of[node().inputs[1]] = constants_.add(packed.bytes);
      packed.command.range = range(node().relu);
      add_step(packed.command, {in_layout(node().inputs[0], natural_layout(input_shape))}, channels.output,
               patches_of(window, input_shape, output_shape, from.zero_point));
    };
    if (channels.groups == 1 && channels.output.pixels() <= kMaxGemvPixels) {
      Packed<wire::Gemv> packed = pack_for_gemv(filters);
      packed.command.pixels = channels.output.pixels();
      finish(std::move(packed));
    } else {
      finish(pack_for_gemm(filters));
    }
  }

  void add(const std::vector<ValueId>& terms, Layout layout, bool relu) {
    const auto ratio = [&](ValueId id) {
      return double{graph_.values[id].encoding->scale()} / output().encoding->scale();
    };
    const double largest = std::max(ratio(terms.front()), ratio(terms.back()));
    wire::Add command{};
    command.range = range(relu);
    command.shift = wire::Add::kMaxShift;
    while (command.shift > 0 && std::ldexp(largest, command.shift + 1) > INT16_MAX) --command.shift;

    std::vector<StorageId> inputs;
    for (size_t i = 0; i < terms.size(); ++i) {
      const Value& term = graph_.values[terms[i]];
      command.terms[i].zero_point = term.encoding->zero_point;
      command.terms[i].weight =
          static_cast<int16_t>(std::min<double>(std::round(std::ldexp(ratio(terms[i]), command.shift + 1)), INT16_MAX));
      inputs.push_back(term.constant ? add_constant(terms[i], layout) : in_layout(terms[i], layout));
    }
    add_step(command, inputs, layout);
  }

  void pool(const ops::Window& window, wire::Pool command, int fill) {
    const Layout layout = natural_layout(output().shape);
    command.planes = layout.planes();
    command.taps = window.taps();
    command.range = range(node().relu);
    add_step(command, {in_layout(node().inputs[0], natural_layout(input().shape))}, layout,
             patches_of(window, input().shape, output().shape, fill));
  }

  void global_pool(wire::Reduction reduction) {
    const Layout layout = natural_layout(input().shape);
    wire::GlobalPool command{};
    command.planes = layout.planes();
    command.batch = layout.outer;
    command.pixels = layout.inner;
    command.reduction = reduction;
    if (reduction == wire::kMean) {
      command.scale = mean_scale(layout.inner);
      command.bias = mean_bias(layout.inner);
      command.range = range(node().relu);
    }
    add_step(command, {in_layout(node().inputs[0], layout)}, natural_layout(output().shape));
  }

  wire::Scale mean_scale(int64_t count) const {
    return to_scale(double{input().encoding->scale()} / output().encoding->scale() /
                    static_cast<double>(std::max<int64_t>(count, 1)));
  }

  int32_t mean_bias(int64_t count) const {
    constexpr int64_t kMaxCount = INT32_MAX / 255;
    if (count > kMaxCount) fail("it averages {} values; the limit is {}", count, kMaxCount);
    return static_cast<int32_t>(-count * input().encoding->zero_point);
  }

  wire::Output range(bool relu) const {
    const auto zero = static_cast<uint8_t>(output().encoding->zero_point);
    return {.zero_point = zero, .min = relu ? zero : uint8_t{0}, .max = 255};
  }

  const Node& node() const { return graph_.nodes[position_]; }
  const Value& input(size_t i = 0) const { return graph_.values[node().inputs[i]]; }
  const Value& output() const { return graph_.values[node().outputs[0]]; }

  StorageId add_storage(Layout layout) {
    if (layout.bytes() > wire::kMaxBufferBytes) {
      fail("a tensor takes {}; the DSP's limit is {}", format_bytes(layout.bytes()),
           format_bytes(wire::kMaxBufferBytes));
    }
    result_.storages.push_back({layout});
    return result_.storages.size() - 1;
  }

  void add_step(decltype(Step::kernel) kernel, std::vector<StorageId> inputs, Layout layout,
                std::optional<wire::Patches> patches = {}) {
    const StorageId storage = result_.storage_of[node().outputs[0]] = add_storage(layout);
    result_.steps.push_back({position_, kernel, std::move(inputs), storage, patches});
  }

  StorageId add_constant(ValueId id, Layout layout) {
    const StorageId storage = result_.storage_of[id] = add_storage(layout);
    std::vector<uint8_t> planes(layout.bytes());
    wire::Cursor cursor(layout, layout.vectors());
    const Tensor repeated = broadcast(*graph_.values[id].constant, output().shape);
    for (const uint8_t value : repeated.bytes()) planes[cursor.next()] = value;
    result_.storages[storage].address = constants_.add(planes);
    return storage;
  }

  // The value's layout. An input that has none yet gets `wish`, or its natural one.
  Layout layout_of(ValueId id, std::optional<Layout> wish = {}) {
    Layout& layout = result_.storages[result_.storage_of.at(id)].layout;
    if (layout == Layout{}) layout = wish.value_or(natural_layout(graph_.values[id].shape));
    return layout;
  }

  StorageId in_layout(ValueId id, Layout wanted) {
    const StorageId source = result_.storage_of.at(id);
    const Layout stored = layout_of(id, wanted);
    if (stored == wanted) return source;
    const StorageId copy = add_storage(wanted);
    result_.steps.push_back({position_, wire::Relayout{{}, {}, stored, wanted}, {source}, copy});
    return copy;
  }

  const Graph& graph_;
  Constants& constants_;
  Lowered result_;
  size_t position_ = 0;
};

}  // namespace

std::optional<std::string> refusal(const Graph& graph, const Node& node) {
  if (const auto* foreign = std::get_if<ops::Onnx>(&node.op)) {
    return foreign->reason.empty() ? "this op is not supported" : foreign->reason;
  }
  const int64_t elements = element_count(graph.values[node.outputs[0]].shape);
  if (std::holds_alternative<ops::Add>(node.op) && std::ranges::any_of(node.inputs, [&](ValueId id) {
        return !graph.values[id].constant && element_count(graph.values[id].shape) != elements;
      })) {
    return "it broadcasts an input that is not constant";
  }
  const ops::Attributes attributes = node.attributes();
  if (const auto kernel = attributes.find("kernel_shape"); kernel != attributes.end() && kernel->second.size() > 2) {
    return "its window has more than 2 dimensions";
  }
  return std::nullopt;
}

Lowered lower(const Graph& graph, Constants& constants) { return Lowerer(graph, constants).run(); }

}  // namespace hexane::hvx
