// Reports in JSON: what `inspect` and Python's `info` say of a file, and the top classes of a run.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "compiler/import/foreign/foreign.h"
#include "runtime/package/package.h"

namespace hexane {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json spec_json(const TensorSpec& spec) {
  return {{"name", spec.name}, {"type", info(spec.type).name}, {"shape", spec.shape}};
}

inline Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

Json package_json(const Package& package, bool with_nodes = false);

// Describes another tool's file, such as a .pte or an APK.
Json foreign_json(const Path& file, const Foreign& foreign);

// The five best classes, best first. The labels are used only if there is one for each score.
Json top_classes(std::span<const float> scores, const std::vector<std::string>& labels);

}  // namespace hexane
