#include "app/detections.h"

#include <stb/stb_easy_font.h>

#include <cmath>
#include <ranges>

#include "app/mask.h"
#include "compiler/pipeline/classes.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

using Box = std::array<float, 4>;
using Detections = std::vector<Detection>;  // until they are finished, in the input's pixels

// The batch's first matrix, as floats.
class Table {
 public:
  explicit Table(const Tensor& tensor, bool is_transposed = false)
      : rows(tensor.shape().end()[is_transposed ? -1 : -2]),
        columns(tensor.shape().end()[is_transposed ? -2 : -1]),
        numbers_(converted(gather(tensor, {rows, columns}, {0, is_transposed ? Shape{1, rows} : Shape{columns, 1}}),
                           DataType::kFloat32)) {}

  std::span<const float> operator[](int64_t row) const {
    return numbers_.values<float>().subspan(row * columns, columns);
  }

  bool all_of(int64_t column, auto predicate) const {
    return std::ranges::all_of(std::views::iota(int64_t{0}, rows),
                               [&](int64_t row) { return predicate((*this)[row][column]); });
  }

  const int64_t rows;
  const int64_t columns;

 private:
  Tensor numbers_;
};

bool is_score(float x) { return x > -0.01F && x < 1.01F; }
bool is_class(float x) { return x > -0.5F && x < 1e6F && std::abs(x - std::round(x)) < 0.1F; }

Box from_centre(std::span<const float> box) {
  return {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
}

Detection best_class(std::span<const float> scores, Box box) {
  const auto best = std::ranges::max_element(scores);
  return {best - scores.begin(), "", *best, box};
}

float overlap(const Box& a, const Box& b) {
  const auto area = [](const Box& box) { return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F); };
  const float shared = area({std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared / (area(a) + area(b) - shared);
}

void keep_best(Detections& all, float min_score) {
  std::erase_if(all, [&](const Detection& found) {
    return !(found.score >= min_score) || !std::ranges::all_of(found.box, [](float x) { return std::isfinite(x); });
  });
  std::ranges::stable_sort(all, std::greater(), &Detection::score);
}

// Drops each box that mostly covers a better one of its class.
Detections suppressed(const Detections& best_first) {
  constexpr float kMostOverlap = 0.45F;
  constexpr size_t kMostKept = 300;
  Detections kept;
  for (const Detection& found : best_first) {
    const auto covers = [&](const Detection& other) {
      return other.index == found.index && overlap(other.box, found.box) > kMostOverlap;
    };
    if (kept.size() < kMostKept && std::ranges::none_of(kept, covers)) kept.push_back(found);
  }
  return kept;
}

// A row for each anchor. After its scores, a model may have others, such as a mask's coefficients.
std::optional<Detections> from_yolo(const Tensor& output, const ImageLayout& image, float min_score) {
  const std::optional<YoloLayout> layout = yolo_layout(output.shape(), image);
  if (!layout) return std::nullopt;
  const Table table(output, layout->anchors_last);
  const int64_t first = layout->fields - layout->classes;
  int64_t end = 4;
  while (end < table.columns && table.all_of(end, is_score)) ++end;
  if (end <= first) return std::nullopt;
  Detections all;
  for (int64_t row = 0; row < table.rows; ++row) {
    Detection& found = all.emplace_back(best_class(table[row].subspan(first, end - first), from_centre(table[row])));
    if (first > 4) found.score *= table[row][4];
  }
  keep_best(all, min_score);
  return suppressed(all);
}

// Rows of two corners, a score and a class, from a YOLO that picks its own boxes.
std::optional<Detections> from_picked_rows(const Tensor& output, bool is_bounded, float min_score) {
  if (!holds_picked_boxes(output.shape(), is_bounded)) return std::nullopt;
  const Table table(output);
  if (!table.all_of(4, is_score) || !table.all_of(5, is_class)) return std::nullopt;
  Detections all;
  for (int64_t i = 0; i < table.rows; ++i) {
    const std::span row = table[i];
    all.push_back({std::lround(row[5]), "", row[4], {row[0], row[1], row[2], row[3]}});
  }
  keep_best(all, min_score);
  return all;
}

// Each query has logits, and a box in shares of the image. The first DETR's last class is "no object", which most
// queries pick. Its successors have none, and score each class by itself.
std::optional<Detections> from_queries(const Tensor& scores, const Tensor& places, const ImageLayout& image,
                                       float min_score) {
  if (!holds_queries(scores.shape(), places.shape())) return std::nullopt;
  const Table logits(scores);
  const Table boxes(places);
  if (!std::ranges::all_of(std::array{0, 1, 2, 3}, [&](int column) { return boxes.all_of(column, is_score); }))
    return std::nullopt;
  const auto queries = std::views::iota(int64_t{0}, logits.rows);
  const auto is_empty = [&](int64_t query) { return best_class(logits[query], {}).index == logits.columns - 1; };
  const bool has_no_object = logits.columns > 1 && 4 * std::ranges::count_if(queries, is_empty) > logits.rows;
  Detections all;
  for (const int64_t query : queries) {
    Detection& found = all.emplace_back(
        best_class(logits[query].first(logits.columns - (has_no_object ? 1 : 0)), from_centre(boxes[query])));
    float sum = has_no_object ? 0 : 1 + std::exp(-found.score);
    for (const float logit : has_no_object ? logits[query] : std::span<const float>())
      sum += std::exp(logit - found.score);
    found.score = 1 / sum;
    for (size_t i = 0; i < found.box.size(); ++i)
      found.box[i] *= static_cast<float>(i % 2 == 0 ? image.width : image.height);
  }
  keep_best(all, min_score);
  return all;
}

// A list each of corners, scores and classes, as torchvision gives; or with the score after the corners, as mmdeploy.
std::optional<Detections> from_lists(std::span<const Tensor> outputs, float min_score) {
  const auto boxes = std::ranges::find_if(outputs, [](const Tensor& t) {
    const Shape& shape = t.shape();
    return (shape.size() == 2 || (shape.size() == 3 && shape[0] > 0)) && (shape.back() == 4 || shape.back() == 5) &&
           info(t.type()).kind == 'f';
  });
  if (boxes == outputs.end()) return std::nullopt;
  const auto list = [&](char kind) {
    const Shape shape(boxes->shape().begin(), boxes->shape().end() - 1);
    return std::ranges::find_if(outputs,
                                [&](const Tensor& t) { return t.shape() == shape && info(t.type()).kind == kind; });
  };
  const Table rows(*boxes);
  const bool has_scores = rows.columns == 5;
  if ((!has_scores && list('f') == outputs.end()) || list('i') == outputs.end()) return std::nullopt;
  const Tensor scores = converted(has_scores ? *boxes : *list('f'), DataType::kFloat32);
  const Tensor classes = converted(*list('i'), DataType::kInt64);
  Detections all;
  for (int64_t i = 0; i < rows.rows; ++i) {
    const std::span row = rows[i];
    all.push_back({classes.values<int64_t>()[i],
                   "",
                   has_scores ? row[4] : scores.values<float>()[i],
                   {row[0], row[1], row[2], row[3]}});
  }
  keep_best(all, min_score);
  return all;
}

std::optional<Detections> from_any(std::span<const Tensor> outputs, bool are_bounded, const ImageLayout& image,
                                   std::optional<float> min_score) {
  constexpr float kUsualForYolo = 0.25F;
  constexpr float kUsual = 0.5F;
  for (const Tensor& output : outputs) {
    if (auto found = from_yolo(output, image, min_score.value_or(kUsualForYolo))) return found;
    if (auto found = from_picked_rows(output, are_bounded, min_score.value_or(kUsualForYolo))) return found;
    for (const Tensor& other : outputs) {
      if (&other == &output) continue;
      if (auto found = from_queries(output, other, image, min_score.value_or(kUsual))) return found;
    }
  }
  return from_lists(outputs, min_score.value_or(kUsual));
}

using Rgb = std::array<uint8_t, 3>;

void fill(Image& image, const Box& box, Rgb colour) {
  const auto within = [](float x, int size) {
    return static_cast<int>(std::clamp<float>(std::round(x), 0, static_cast<float>(size)));
  };
  for (int y = within(box[1], image.height); y < within(box[3], image.height); ++y) {
    for (int x = within(box[0], image.width); x < within(box[2], image.width); ++x)
      std::ranges::copy(colour, &image.pixels[(static_cast<size_t>(y) * image.width + x) * Image::kChannels]);
  }
}

// A caption on the box's colour, above the box if there is room. The font has only ASCII.
void caption(Image& image, const Detection& found, float dot) {
  constexpr size_t kLongest = 40;
  constexpr float kHeight = 11;
  std::string text = formatted(
      "{} {:.2f}", found.label.empty() ? std::to_string(found.index) : found.label.substr(0, kLongest), found.score);
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  const float width = static_cast<float>(stb_easy_font_width(text.data()) + 2) * dot;
  const float left = std::max(std::min(found.box[0], static_cast<float>(image.width) - width), 0.0F);
  const float top = std::max(found.box[1] - kHeight * dot, 0.0F);
  const Rgb colour = colour_of(found.index);
  fill(image, {left, top, left + width, top + kHeight * dot}, colour);

  struct Vertex {
    float x, y, z;
    uint8_t colour[4];
  };
  constexpr size_t kMostStrokes = 16;  // of a letter
  std::vector<std::array<Vertex, 4>> strokes(text.size() * kMostStrokes);
  strokes.resize(
      stb_easy_font_print(1, 2, text.data(), nullptr, strokes.data(), static_cast<int>(bytes_of(strokes).size())));
  const uint8_t ink = 3 * colour[0] + 6 * colour[1] + colour[2] > 1280 ? 0 : UINT8_MAX;
  for (const auto& corners : strokes) {
    fill(image,
         {left + corners[0].x * dot, top + corners[0].y * dot, left + corners[2].x * dot, top + corners[2].y * dot},
         {ink, ink, ink});
  }
}

}  // namespace

std::optional<Detections> find_detections(std::span<const Tensor> outputs, bool are_bounded,
                                          const Photograph& photograph, const std::vector<std::string>& labels,
                                          std::optional<float> min_score) {
  std::optional<Detections> all =
      from_any(outputs, are_bounded, image_layout(photograph.input.shape()).value(), min_score);
  for (Detection& found : all ? std::span(*all) : std::span<Detection>()) {
    if (found.index >= 0 && found.index < std::ssize(labels)) found.label = labels[found.index];
    const auto& [source, target] = photograph.fitting;
    const auto moved = [](double x, double start, double size, double new_start, double new_size) {
      return static_cast<float>(new_start + std::clamp((x - start) / size, 0.0, 1.0) * new_size);
    };
    for (const size_t i : {0, 2}) {
      found.box[i] = moved(found.box[i], target.left(), target.width(), source.left(), source.width());
      found.box[i + 1] = moved(found.box[i + 1], target.top(), target.height(), source.top(), source.height());
    }
  }
  return all;
}

Image with_boxes(Image photograph, std::span<const Detection> detections) {
  const float dot = std::max(std::round(static_cast<float>(std::max(photograph.width, photograph.height)) / 500), 1.0F);
  for (const Detection& found : detections | std::views::reverse) {
    const auto [left, top, right, bottom] = found.box;
    const float line = dot + 1;
    for (const Box& side : {Box{left, top, right, top + line}, Box{left, bottom - line, right, bottom},
                            Box{left, top, left + line, bottom}, Box{right - line, top, right, bottom}})
      fill(photograph, side, colour_of(found.index));
    caption(photograph, found, dot);
  }
  return photograph;
}

}  // namespace hexane
