#include "app/results.h"

#include <cmath>

#include "app/detections.h"
#include "app/mask.h"
#include "app/picture.h"
#include "compiler/pipeline/classes.h"
#include "runtime/base/arrays.h"
#include "runtime/base/log.h"
#include "runtime/base/result_folders.h"

namespace hexane {
namespace {

Json classes_json(const Mask& mask) {
  Json list = Json::array();
  for (const auto& [index, label, share, colour] : mask.classes()) {
    list.push_back({{"index", index}, {"label", label}, {"share", share}, {"colour", nullptr}});
    if (colour) list.back()["colour"] = formatted("#{:02x}{:02x}{:02x}", (*colour)[0], (*colour)[1], (*colour)[2]);
  }
  return list;
}

Json detections_json(std::span<const Detection> detections) {
  Json list = Json::array();
  for (const auto& [index, label, score, box] : detections)
    list.push_back({{"index", index}, {"label", label}, {"score", score}, {"box", box}});
  return list;
}

}  // namespace

Json summarise(const std::string& name, const Tensor& tensor, const std::vector<std::string>& labels) {
  const TensorSpec spec{name, tensor.type(), tensor.shape()};
  Json summary = spec_json(spec);
  if (is_class_vector(spec)) {
    summary["top"] = top_classes(tensor.values<float>().first(class_count(tensor.shape())), labels);
  } else if (!tensor.bytes().empty()) {
    const Tensor numbers = converted(tensor, DataType::kFloat64);
    const auto [low, high] = std::ranges::minmax(numbers.values<double>());
    summary.update({{"min", low}, {"max", high}});
  }
  return summary;
}

void add_findings(std::span<const Tensor> outputs, const Drawing& drawing, Json& summaries) {
  const Photograph* const photograph = drawing.photograph;
  const auto save = [&](size_t output, const char* key, const Image& picture) {
    ResultFolders::save_picture(drawing.stems[output], encode_png(picture));
    summaries[output][key] = drawing.stems[output] + ".png";
  };
  const bool saves = !drawing.stems.empty();
  const bool forces_masks = drawing.has_masks.value_or(false);
  const bool are_bounded =
      std::ranges::any_of(drawing.method.outputs, [](const auto& output) { return output->length_output.has_value(); });
  const auto detections =
      photograph != nullptr && !forces_masks
          ? find_detections(outputs, are_bounded, *photograph, drawing.index.labels, drawing.min_score)
          : std::nullopt;
  if (drawing.min_score && !detections)
    log::note("--min-score has no effect, since the outputs are not known as a detector's");
  // A list of what was found has the shape of class scores.
  for (Json& summary : summaries) {
    if (detections || are_bounded) summary.erase("top");
  }
  if (detections) {
    summaries[0]["detections"] = detections_json(*detections);
    if (saves) save(0, "picture", with_boxes(photograph->image, *detections));
    return;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<Mask> mask =
        photograph != nullptr && drawing.has_masks.value_or(true)
            ? Mask::of(summaries[i]["name"], outputs[i],
                       {drawing.plan, drawing.index.labels, photograph->input, forces_masks})
            : std::nullopt;
    if (mask) summaries[i]["classes"] = classes_json(*mask);
    if (!saves) continue;
    if (mask) {
      save(i, "mask", mask->painted_over(photograph->image, photograph->fitting));
    } else if (const std::optional<Image> picture = picture_of(outputs[i], photograph, *drawing.index.preprocessing)) {
      save(i, "picture", *picture);
    }
  }
}

}  // namespace hexane
