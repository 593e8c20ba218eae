// Gives tensors their storage, and gets them into the layouts that kernels need, by the cheapest moves that it knows.
#pragma once

#include "compiler/engines/hvx/constants.h"
#include "compiler/engines/hvx/program.h"

namespace hexane::hvx {

class ProgramBuilder {
 public:
  ProgramBuilder(const Graph& graph, Constants& constants) : graph_(graph), constants_(constants) {}

  const Graph& graph() const { return graph_; }
  Lowered& result() { return result_; }
  const Storage& storage(const View& view) const { return result_.storages[view.storage]; }
  bool is_unplaced(const View& view) const { return storage(view).unplaced.has_value(); }
  bool is_constant(const View& view) const {
    return is_unplaced(view) && graph_.values[*storage(view).unplaced].constant;
  }

  // The kernel calls that follow belong to the node at this position in the partition.
  void start_node(size_t node) { node_ = node; }

  template <typename Kind>
  void emit(const Kind& command, std::vector<wire::Im2col> im2cols = {}) {
    result_.calls.push_back({node_, wire::Command::from(command), std::move(im2cols)});
  }

  wire::Address add_constant(Bytes bytes) { return constants_.add(bytes); }

  // A view of an input or a constant of the graph, which has no storage until a layout is asked of it.
  View unplaced(ValueId id, QuantParams quant);
  // A tensor whose every element is `value`.
  View filled(const Shape& shape, float value, QuantParams quant);
  View allocate(const Shape& shape, const MatrixLayout& layout, QuantParams quant, bool in_ddr = false);

  // These three move no data, unless the shape's axes cut across the view's strides.
  View transposed(const View& view, const std::vector<int64_t>& order);
  View broadcast(const View& view, const Shape& shape);
  View sliced(const View& view, size_t axis, int64_t start, int64_t size);

  // The view's own layout, if a kernel can work on it where it lies, without much waste.
  std::optional<MatrixLayout> own_layout(const View& view) const;

  // The same tensor in this layout, moved only if it is not in that layout already.
  View arrange(const View& view, const MatrixLayout& layout);

  // Concatenates along an axis. The parts must share their scale and zero point.
  View joined(const std::vector<View>& parts, size_t axis);

  // A stream's state: the view of an input that the DSP keeps, and that of the tensor which is to take its place.
  View old_state(ValueId id, QuantParams quant);
  View new_state(const View& view, const View& old);

  // For a view that scalar loads read.
  void keep_in_ddr(const View& view) { result_.storages[view.storage].in_ddr = true; }

  // Places an input as int32 indices, which the host checks against the limit. None unless the view is a whole input.
  std::optional<wire::Address> indices(const View& view, int64_t limit);

  // How a command names a view, which must have been arranged.
  wire::Operand operand(const View& view) const;
  wire::Planes planes(const View& view, int byte = 0) const;

 private:
  struct Copy {
    View source;
    MatrixLayout layout;
    View result;
  };

  std::pair<View, std::vector<Strides>> with_axes(const View& view);
  bool is_aligned(const View& view, bool zipped) const;
  std::string roles_of(const View& view) const;
  wire::Address address(StorageId id, uint32_t offset) const;

  View place_constant(const View& view, const MatrixLayout& layout);
  std::optional<View> place_input(const View& view, const MatrixLayout& layout);
  View rearrange(const View& view, const MatrixLayout& layout);

  // In moves.cc.
  View with_zipping(const View& view, bool zipped);
  bool can_copy_planes(const View& from, const View& to) const;
  bool permute(const View& from, const View& to);  // unless copying would cost less
  void copy(const View& from, const View& to);

  const Graph& graph_;
  Constants& constants_;
  Lowered result_;
  size_t node_ = 0;
  // The copies made so far, by where their source starts, so that nothing is moved twice.
  std::multimap<std::tuple<StorageId, int64_t, int64_t>, Copy> copies_;
  std::map<StorageId, StorageId> rezipped_;  // each matrix's zipped or unzipped counterpart
};

}  // namespace hexane::hvx
