#include "compiler/formats/samples.h"

#include <cmath>
#include <set>
#include <utility>

#include "compiler/formats/npy.h"
#include "compiler/graph/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

std::vector<Path> list_folder(const Path& folder) {
  static const std::set<std::string> extensions = {".jpg", ".jpeg", ".png", ".npy", ".npz"};
  std::vector<Path> samples;
  std::vector<Path> others;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();  // hidden files, such as macOS's ._photo.jpg, are never samples
    } else if (!entry->is_directory()) {
      (extensions.contains(lowercase(entry->path().extension().string())) ? samples : others).push_back(entry->path());
    }
  }
  if (samples.empty()) fail("the folder {} has no samples; it needs {} files", folder.string(), join(extensions));
  if (!others.empty()) {
    log::note("passing over {} in {} that {} not {}, such as {}", plural(others.size(), "file"), folder.string(),
              others.size() == 1 ? "is" : "are", join(extensions), std::ranges::min(others).filename().string());
  }
  std::ranges::sort(samples);
  return samples;
}

// How an input holds images: [batch,] channels, height, width, or with the channels last.
struct ImageLayout {
  int64_t channels;
  int height;
  int width;
  bool channels_last;
};

std::optional<ImageLayout> image_layout(const Shape& shape) {
  if (shape.size() != 3 && shape.size() != 4) return std::nullopt;
  const std::span sizes = std::span(shape).last(3);
  const auto is_channels = [](int64_t size) { return size == 1 || size == Image::kChannels; };
  if (is_channels(sizes[0]))
    return ImageLayout{sizes[0], static_cast<int>(sizes[1]), static_cast<int>(sizes[2]), false};
  if (is_channels(sizes[2])) return ImageLayout{sizes[2], static_cast<int>(sizes[0]), static_cast<int>(sizes[1]), true};
  return std::nullopt;
}

Tensor image_tensor(const Image& original, const TensorSpec& input, const index::PreprocessingT& preprocessing) {
  const ImageLayout layout = *image_layout(input.shape);
  const size_t given = preprocessing.mean.size();
  if (given != 1 && std::cmp_not_equal(given, layout.channels)) {
    fail(Code::kUsage, "--mean and --std have {} values, but '{}' has {}", given, input.name,
         plural(layout.channels, "channel"));
  }
  const Image image = resized(original, layout.width, layout.height, preprocessing.fit == index::ImageFit::Crop);
  const bool raw_bytes = input.type == DataType::kUint8;

  Tensor tensor(DataType::kFloat32, {input.shape.end() - 3, input.shape.end()});
  const int64_t pixels = int64_t{layout.width} * layout.height;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const uint8_t* rgb = &image.pixels[pixel * Image::kChannels];
    for (int64_t c = 0; c < layout.channels; ++c) {
      const float byte =
          layout.channels == 1 ? std::round(0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2]) : rgb[c];
      tensor.values<float>()[layout.channels_last ? pixel * layout.channels + c : c * pixels + pixel] =
          raw_bytes ? byte : (byte / 255 - preprocessing.mean[c % given]) / preprocessing.std[c % given];
    }
  }
  return broadcast(converted(tensor, input.type), input.shape);
}

std::span<const int64_t> without_leading_ones(std::span<const int64_t> shape) {
  return {std::ranges::find_if(shape, [](int64_t size) { return size != 1; }), shape.end()};
}

bool same_but_for_leading_ones(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::equal(without_leading_ones(a), without_leading_ones(b));
}

}  // namespace

std::vector<Path> list_samples(const std::vector<Path>& paths) {
  std::vector<Path> samples;
  for (const Path& path : paths) {
    if (!fs::exists(path)) fail("there is no file or folder {}", path.string());
    std::ranges::copy(fs::is_directory(path) ? list_folder(path) : std::vector{path}, std::back_inserter(samples));
  }
  return samples;
}

Sample::Sample(const Path& path) : path_(path) {
  const MappedFile file(path);
  within(path.string(), [&] {
    const std::string extension = lowercase(path.extension().string());
    if (extension == ".npy") {
      content_.emplace<Arrays>().emplace("", parse_npy(file.bytes()));
    } else if (extension == ".npz") {
      content_ = parse_npz(file.bytes());
    } else {
      content_ = decode_image(file.bytes());
    }
  });
}

const Tensor* Sample::array_for(const TensorSpec& input, size_t input_count) const {
  const auto& arrays = std::get<Arrays>(content_);
  const auto found = input_count == 1 && arrays.size() == 1 ? arrays.begin() : arrays.find(input.name);
  return found != arrays.end() ? &found->second : nullptr;
}

std::optional<std::string> Sample::misfit(Specs inputs) const {
  const auto problem = [&](const std::string& text) { return formatted("{}: {}", path_.string(), text); };
  if (is_image() && inputs.size() == 1) {
    if (image_layout(inputs[0].shape)) return std::nullopt;
    return problem(formatted("the model's input ({}) is not an image; give it as a .npy", to_string(inputs[0])));
  }
  for (const TensorSpec& input : inputs) {
    const Tensor* array = is_image() ? nullptr : array_for(input, inputs.size());
    if (array == nullptr) {
      return problem(formatted("it has no array '{}'; give a .npz with the keys {}", input.name,
                               join(inputs, ", ", &TensorSpec::name)));
    }
    if (!same_but_for_leading_ones(array->shape(), input.shape)) {
      return problem(formatted("input '{}' must have shape {}, but this has {}", input.name, to_string(input.shape),
                               to_string(array->shape())));
    }
  }
  return std::nullopt;
}

std::vector<Tensor> Sample::tensors(Specs inputs, const index::PreprocessingT& preprocessing) const {
  if (const std::optional<std::string> problem = misfit(inputs)) fail("{}", *problem);
  return within(path_.string(), [&] {
    std::vector<Tensor> result;
    for (const TensorSpec& input : inputs) {
      result.push_back(is_image() ? image_tensor(std::get<Image>(content_), input, preprocessing)
                                  : converted(*array_for(input, inputs.size()), input.type).reshaped(input.shape));
    }
    return result;
  });
}

size_t Sample::count(Specs inputs) const {
  if (!misfit(inputs)) return 1;
  if (is_image()) return 0;
  std::set<int64_t> counts;
  for (const TensorSpec& input : inputs) {
    const Tensor* array = array_for(input, inputs.size());
    if (array == nullptr || array->shape().empty() || input.shape.empty()) return 0;
    const std::span item = std::span(array->shape()).subspan(1);
    // Either each row is a whole input, or the rows are more of the input's batch.
    if (same_but_for_leading_ones(item, input.shape)) {
      counts.insert(array->shape()[0]);
    } else if (std::ranges::equal(item, std::span(input.shape).subspan(1))) {
      counts.insert(array->shape()[0] / input.shape[0]);
    } else {
      return 0;
    }
  }
  return counts.size() == 1 ? *counts.begin() : 0;
}

Sample Sample::unstacked(Specs inputs, size_t position) const {
  if (!misfit(inputs)) return *this;
  Arrays arrays;
  for (const TensorSpec& input : inputs) {
    const Tensor& array = *array_for(input, inputs.size());
    const size_t bytes = element_count(input.shape) * info(array.type()).size;
    arrays.emplace(input.name, Tensor(array.type(), input.shape, array.bytes().subspan(position * bytes, bytes)));
  }
  return {path_, std::move(arrays)};
}

}  // namespace hexane
