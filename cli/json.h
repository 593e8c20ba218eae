#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "cli/terminal.h"
#include "runtime/base/tensor.h"

namespace hexane::cli {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json spec_json(const TensorSpec& spec) {
  return {{"name", spec.name}, {"type", info(spec.type).name}, {"shape", spec.shape}};
}

inline void print_json(const Json& json) {
  print_text(json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n');
}

}  // namespace hexane::cli
