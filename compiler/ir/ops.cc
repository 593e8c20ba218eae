#include "compiler/ir/ops.h"

#include "compiler/ir/rules.h"

namespace hexane {

bool OpInfo::has_attribute(std::string_view attribute) const {
  for (size_t start = 0, end = 0; start < attributes.size(); start = end + 1) {
    end = std::min(attributes.find(' ', start), attributes.size());
    if (attributes.substr(start, end - start) == attribute) return true;
  }
  return false;
}

std::span<const OpInfo> all_ops() {
  using enum Trait;
  constexpr std::nullptr_t none = nullptr;  // NOLINT(readability-identifier-naming): stands among functions' names
  constexpr std::string_view kAttentionAttributes =
      "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision";
  constexpr std::string_view kConvTransposeAttributes =
      "auto_pad dilations group kernel_shape output_padding output_shape pads strides";
  constexpr std::string_view kReduceAttributes = "keepdims noop_with_empty_axes";
  constexpr std::string_view kResizeAttributes =
      "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
      "keep_aspect_ratio_policy mode nearest_mode";
  static constexpr OpInfo kTable[] = {
#define HEXANE_OP(name, ...) {Op::k##name, #name, __VA_ARGS__},
#include "compiler/ir/ops.inc"
#undef HEXANE_OP
  };
  return kTable;
}

const OpInfo& info(Op op) { return all_ops()[static_cast<size_t>(op)]; }

}  // namespace hexane
