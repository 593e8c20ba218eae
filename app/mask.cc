#include "app/mask.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "app/files/samples.h"
#include "runtime/base/arrays.h"
#include "runtime/base/text.h"
#include "runtime/package/plans.h"

namespace hexane {
namespace {

// The batch's first image, with its channels last.
struct FeatureMap {
  FeatureMap(const Tensor& tensor, const ImageLayout& layout)
      : channels(layout.channels), height(layout.height), width(layout.width), values(pixels() * channels) {
    const Tensor numbers = converted(tensor, DataType::kFloat32);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = numbers.values<float>()[layout.channels_last ? i : i % channels * pixels() + i / channels];
  }

  size_t pixels() const { return static_cast<size_t>(height) * width; }
  double share(auto predicate) const {
    return static_cast<double>(std::ranges::count_if(values, predicate)) / static_cast<double>(values.size());
  }

  size_t channels;
  int height;
  int width;
  std::vector<float> values;
};

// Whether a map roughly has the image's aspect ratio: strides round a size, and unpadded networks lose a border.
bool covers(const ImageLayout& map, const ImageLayout& image, bool forced) {
  constexpr int kMaxStride = 16;  // any coarser map is a backbone's features
  if (map.height < 2 || map.width < 2 || map.channels < 1) return false;
  const double width = 1.0 * map.height * image.width / image.height;
  return std::abs(map.width - width) <= std::max(1.0, 0.1 * width) &&
         (forced || (map.height <= image.height && map.height >= image.height / kMaxStride));
}

std::optional<ImageLayout> map_layout(Shape shape, const Shape& input, const Mask::Inference& inference) {
  const ImageLayout image = *image_layout(input);
  const int64_t batch = input.size() == 4 ? input[0] : 1;
  if (shape.size() > 2 && shape[0] == batch) shape.erase(shape.begin());
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3) return std::nullopt;

  std::vector<ImageLayout> layouts{{shape[0], static_cast<int>(shape[1]), static_cast<int>(shape[2]), false},
                                   {shape[2], static_cast<int>(shape[0]), static_cast<int>(shape[1]), true}};
  std::erase_if(layouts, [&](const ImageLayout& layout) { return !covers(layout, image, inference.forced); });
  if (layouts.empty()) return std::nullopt;
  return std::ranges::min(layouts, {}, [&](const ImageLayout& layout) {
    return std::tuple(layout.channels != std::ssize(inference.labels),
                      std::abs(layout.width * image.height - layout.height * image.width),
                      layout.channels_last != image.channels_last);
  });
}

// Whether every channel correlates with the input's, as in the output of denoising or style transfer.
bool correlates(const FeatureMap& output, const FeatureMap& input) {
  if (output.channels != input.channels || output.pixels() != input.pixels()) return false;
  const auto count = static_cast<double>(output.pixels());
  for (size_t c = 0; c < output.channels; ++c) {
    const auto covariance = [&](const FeatureMap& a, const FeatureMap& b) {
      double sum_a = 0;
      double sum_b = 0;
      double products = 0;
      for (size_t i = c; i < a.values.size(); i += a.channels) {
        sum_a += a.values[i];
        sum_b += b.values[i];
        products += double{a.values[i]} * b.values[i];
      }
      return products - sum_a * sum_b / count;
    };
    const bool is_flat = covariance(input, input) < 1e-6 * count;
    if (!is_flat && covariance(output, input) <= 0.5 * std::sqrt(covariance(output, output) * covariance(input, input)))
      return false;
  }
  return true;
}

bool comes_from_sigmoid(std::string name, const index::PlanT& plan) {
  for (const auto& partition : plan.partitions | std::views::reverse) {
    for (const auto& node : partition->nodes | std::views::reverse) {
      if (node->inputs.empty() || partition->values[node->outputs.at(0)]->name != name) continue;
      if (!has_trait(*node, NodeTrait::kRearranges)) return has_trait(*node, NodeTrait::kSigmoid);
      name = partition->values[node->inputs[0]]->name;
    }
  }
  return false;
}

bool is_probability(float x) { return x > -0.01F && x < 1.01F; }

// One channel is a mask if it holds logits or probabilities. Depths are positive, and spread evenly.
bool looks_like_foreground(const std::string& name, const FeatureMap& map, const index::PlanT& plan) {
  if (map.share(is_probability) == 1)
    return comes_from_sigmoid(name, plan) || map.share([](float x) { return x < 0.05F || x > 0.95F; }) > 0.8;
  const auto [low, high] = std::ranges::minmax(map.values);
  return low < -0.1F * high;
}

std::vector<Mask::Class> classes_of(const std::vector<int64_t>& indices, const std::vector<std::string>& labels) {
  std::map<int64_t, double> counts;
  for (const int64_t index : indices) ++counts[index];
  std::vector<Mask::Class> classes;
  for (const auto& [index, count] : counts) {
    const std::string label = index < std::ssize(labels) ? labels[index] : "";
    const bool background = label.empty() ? index == 0 : lowercase(label).find("background") != label.npos;
    classes.push_back({index, label, count / static_cast<double>(indices.size()),
                       background ? std::nullopt : std::optional(colour_of(index))});
  }
  std::ranges::sort(classes, {}, [](const Mask::Class& found) { return std::pair(-found.share, found.index); });
  return classes;
}

}  // namespace

// Hues a golden angle apart.
std::array<uint8_t, 3> colour_of(int64_t index) {
  const double hue = std::fmod(static_cast<double>(index) * 0.381966 + 0.62, 1) * 6;
  const auto channel = [&](int offset) {
    const double sector = std::fmod(offset + hue, 6);
    return static_cast<uint8_t>((index % 2 == 1 ? 255 : 200) *
                                (1 - std::clamp(std::min(sector, 4 - sector), 0.0, 1.0)));
  };
  return {channel(5), channel(3), channel(1)};
}

std::optional<Mask> Mask::of(const std::string& name, const Tensor& output, const Inference& inference) {
  constexpr size_t kMaxClasses = 200;
  const std::optional<ImageLayout> layout = map_layout(output.shape(), inference.input.shape(), inference);
  if (!layout) return std::nullopt;
  FeatureMap map(output, *layout);
  std::vector<std::string> labels = inference.labels;
  const bool is_float = info(output.type()).kind == 'f';
  const bool has_indices =
      map.channels == 1 && map.share([](float x) { return x >= 0 && x < 1e6F && x == std::trunc(x); }) == 1;

  if (!inference.forced && labels.size() != map.channels) {
    const auto named = [&](std::string_view word) { return lowercase(name).find(word) != name.npos; };
    if (map.channels > kMaxClasses || named("depth") || named("disp")) return std::nullopt;
    if (map.channels == 1 && !has_indices && !looks_like_foreground(name, map, inference.plan)) return std::nullopt;
    if (map.channels == Image::kChannels && !is_float) return std::nullopt;
    const bool is_picture = correlates(map, FeatureMap(inference.input, *image_layout(inference.input.shape())));
    if (is_picture && !has_indices && !comes_from_sigmoid(name, inference.plan)) return std::nullopt;
  }

  Mask mask;
  mask.width_ = map.width;
  mask.height_ = map.height;
  mask.input_ = inference.input.shape();
  if (map.channels == 1 && labels.size() == 1) labels.insert(labels.begin(), "background");
  if (has_indices) {
    mask.indices_.assign(map.values.begin(), map.values.end());
  } else if (map.channels == 1) {
    const float threshold = map.share(is_probability) == 1 ? 0.5F : 0;
    for (const float value : map.values) mask.scores_.insert(mask.scores_.end(), {threshold, value});
  } else {
    if (labels.size() != map.channels) labels.clear();
    mask.scores_ = std::move(map.values);
  }
  const size_t classes = mask.scores_.size() / map.pixels();
  for (size_t i = 0; i < mask.scores_.size(); i += classes) {
    const std::span scores = std::span(mask.scores_).subspan(i, classes);
    mask.indices_.push_back(std::ranges::max_element(scores) - scores.begin());
  }
  mask.classes_ = classes_of(mask.indices_, labels);
  if (!inference.forced && mask.classes_.size() > std::max(kMaxClasses / 2, labels.size())) return std::nullopt;
  return mask;
}

// The four nearest pixels' classes compete by their interpolated scores, which gives smooth borders at any size.
int64_t Mask::class_at(double x, double y) const {
  x = std::clamp(x - 0.5, 0.0, width_ - 1.0);
  y = std::clamp(y - 0.5, 0.0, height_ - 1.0);
  const int left = std::min(static_cast<int>(x), width_ - 2);
  const int top = std::min(static_cast<int>(y), height_ - 2);
  const size_t first = static_cast<size_t>(top) * width_ + left;
  const std::array pixels{first, first + 1, first + width_, first + width_ + 1};
  if (std::ranges::all_of(pixels, [&](size_t pixel) { return indices_[pixel] == indices_[first]; }))
    return indices_[first];

  x -= left;
  y -= top;
  const std::array weights{(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y};
  const size_t classes = scores_.size() / indices_.size();
  const auto score = [&](size_t candidate) {
    const int64_t index = indices_[candidate];
    double total = 0;
    for (size_t i = 0; i < pixels.size(); ++i)
      total += weights[i] * (classes > 0 ? scores_[pixels[i] * classes + index] : indices_[pixels[i]] == index);
    return total;
  };
  return indices_[std::ranges::max(pixels, {}, score)];
}

Image Mask::painted_over(Image photograph, const Fitting& fitting) const {
  const ImageLayout input = *image_layout(input_);
  const auto& [seen, target] = fitting;
  std::map<int64_t, std::optional<std::array<uint8_t, 3>>> colours;
  for (const Class& found : classes_) colours[found.index] = found.colour;

  uint8_t* pixel = photograph.pixels.data();
  for (int64_t y = -int64_t{seen.top()}; y < photograph.height - int64_t{seen.top()}; ++y) {
    const double row =
        (target.top() + (static_cast<double>(y) + 0.5) * target.height() / seen.height()) * height_ / input.height;
    for (int64_t x = -int64_t{seen.left()}; x < photograph.width - int64_t{seen.left()};
         ++x, pixel += Image::kChannels) {
      const double column =
          (target.left() + (static_cast<double>(x) + 0.5) * target.width() / seen.width()) * width_ / input.width;
      if (x < 0 || y < 0 || x >= seen.width() || y >= seen.height()) {
        for (int c = 0; c < Image::kChannels; ++c) pixel[c] /= 3;
      } else if (const auto& colour = colours[class_at(column, row)]) {
        for (int c = 0; c < Image::kChannels; ++c) pixel[c] = (pixel[c] + (*colour)[c]) / 2;
      }
    }
  }
  return photograph;
}

}  // namespace hexane
