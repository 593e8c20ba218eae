// Gives tensors their storage, and gets them into the forms that kernels need, by the cheapest moves that it knows.
#pragma once

#include "compiler/engines/hvx/constants.h"
#include "compiler/engines/hvx/program.h"

namespace hexane::hvx {

class Builder {
 public:
  Builder(const Graph& graph, Constants& constants) : graph_(graph), constants_(constants) {}

  const Graph& graph() const { return graph_; }
  Lowered& result() { return result_; }
  const Storage& storage(const View& view) const { return result_.storages[view.storage]; }
  bool is_unplaced(const View& view) const { return storage(view).unplaced.has_value(); }
  bool is_constant(const View& view) const {
    return is_unplaced(view) && graph_.values[*storage(view).unplaced].constant;
  }

  // Steps from here on belong to this node.
  void start_node(size_t node) { node_ = node; }

  template <typename Kind>
  void emit(const Kind& command, std::vector<wire::Patches> patches = {}) {
    result_.steps.push_back({node_, wire::Command::from(command), std::move(patches)});
  }

  wire::Address add_constant(Bytes bytes) { return constants_.add(bytes); }

  // An input or a constant of the graph.
  View unplaced(ValueId id, Grid grid);
  // One number, all over.
  View filled(const Shape& shape, float value, Grid grid);
  View allocate(const Shape& shape, const Form& form, Grid grid, bool in_ddr = false);

  // These only make another view, unless the axes cut across the strides.
  View transposed(const View& view, const std::vector<int64_t>& order);
  View broadcast(const View& view, const Shape& shape);
  View sliced(const View& view, size_t axis, int64_t start, int64_t size);

  // The view's own form, if a kernel can work on it where it lies, without much waste.
  std::optional<Form> form(const View& view) const;

  // The same tensor in this form.
  View arrange(const View& view, const Form& form);

  // One after another along an axis. They must share a grid.
  View joined(const std::vector<View>& parts, size_t axis);

  // An input as int32, which the host has checked against the limit.
  wire::Address indices(const View& view, int64_t limit);

  // For an arranged view.
  wire::Operand operand(const View& view) const;
  wire::Planes planes(const View& view, int digit = 0) const;

 private:
  struct Copy {
    View source;
    Form form;
    View result;
  };

  std::pair<View, std::vector<Strides>> with_axes(const View& view);
  bool is_aligned(const View& view, bool zipped) const;
  std::string roles_of(const View& view) const;

  View place_constant(const View& view, const Form& form);
  std::optional<View> place_input(const View& view, const Form& form);
  View rearrange(const View& view, const Form& form);

  // In moves.cc.
  View with_zipping(const View& view, bool zipped);
  bool can_copy_planes(const View& from, const View& to) const;
  void copy(const View& from, const View& to);

  const Graph& graph_;
  Constants& constants_;
  Lowered result_;
  size_t node_ = 0;
  // By where their source starts, so that nothing is moved twice.
  std::multimap<std::tuple<StorageId, int64_t, int64_t>, Copy> copies_;
  std::map<StorageId, StorageId> rezipped_;  // the same matrix, zipped if this is not
};

}  // namespace hexane::hvx
