#include "app/files/samples.h"

#include <cmath>
#include <set>
#include <utility>

#include "app/files/frames.h"
#include "compiler/import/text_file.h"
#include "compiler/import/zip.h"
#include "compiler/options.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/npy.h"
#include "runtime/package/ranges.h"

namespace hexane {
namespace {

std::map<std::string, Tensor> parse_npz(Bytes file) {
  std::map<std::string, Tensor> arrays;
  const auto add = [&](std::string_view name, Bytes npy) {
    arrays.emplace(name.substr(0, name.size() - 4), parse_npy(npy));
  };
  if (!read_zip(file, [](std::string_view name, Bytes) { return name.ends_with(".npy"); }, add))
    fail("not a .npz file; write one with numpy.savez");
  return arrays;
}

// A pixel's level from 0 to 255, in one channel or else in grey. With `keep_precision`, 16-bit images give fractions.
float level_of(const Image& image, int64_t pixel, std::optional<int64_t> channel, bool keep_precision) {
  const bool is_16_bit = keep_precision && !image.pixels16.empty();
  const auto level = [&](int64_t c) -> float {
    const int64_t at = pixel * Image::kChannels + c;
    return is_16_bit ? image.pixels16[at] : image.pixels[at];
  };
  return (channel ? level(*channel) : std::round(0.299F * level(0) + 0.587F * level(1) + 0.114F * level(2))) /
         (is_16_bit ? 257.0F : 1.0F);
}

Fitting fitting_of(const Image& image, const TensorSpec& input, index::ImageFit fit) {
  const ImageLayout layout = *image_layout(input.shape);
  return fitting(fit, image.width, image.height, layout.width, layout.height);
}

Tensor image_tensor(const Image& original, const TensorSpec& input, const Fitting& fitting,
                    const index::PreprocessingT& preprocessing) {
  const ImageLayout layout = *image_layout(input.shape);
  const size_t given = preprocessing.mean.size();
  if (given != 1 && std::cmp_not_equal(given, layout.channels)) {
    fail(Code::kUsage, "--mean and --std have {} values, but '{}' has {}", given, input.name,
         plural(layout.channels, "channel"));
  }
  const Image image = fitted(original, layout.width, layout.height, fitting);
  const bool raw_bytes = input.type == DataType::kUint8;

  Tensor tensor(DataType::kFloat32, {input.shape.end() - 3, input.shape.end()});
  const int64_t pixels = int64_t{layout.width} * layout.height;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t c = 0; c < layout.channels; ++c) {
      const float byte = level_of(image, pixel, layout.channels == 1 ? std::nullopt : std::optional(c), !raw_bytes);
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

size_t float_bytes(const TensorSpec& input) { return element_count(input.shape) * sizeof(float); }

// qnn-net-run's files are float32, and ExecuTorch's are of the input's type.
Tensor raw_tensor(Bytes bytes, const TensorSpec& input) {
  if (bytes.size() != float_bytes(input)) return {input.type, input.shape, bytes};
  const Tensor floats(DataType::kFloat32, input.shape, bytes);
  if (bytes.size() != input.bytes() || input.type == DataType::kFloat32) {
    return within("read as float32, as its size suggests", [&] { return converted(floats, input.type); });
  }
  // Both have the same size. But the integers of real inputs, read as floats, are NaNs or tiny fractions.
  const std::span values = floats.values<float>();
  const auto nonzero = std::ranges::find_if(values, [](float x) { return x != 0; });
  if (nonzero != values.end() && std::ranges::all_of(values, [](float x) { return x == std::trunc(x); })) {
    fail("'{0}' could be float32, such as {1}, or {2}, which has the same size; write it as {2}, or as a .npy",
         input.name, *nonzero, info(input.type).name);
  }
  return {input.type, input.shape, bytes};
}

std::optional<std::string> mismatch_of(const Image&, const TensorSpec& input) {
  if (image_layout(input.shape)) return std::nullopt;
  return formatted("the model's input ({}) is not an image; give it as a .npy", to_string(input));
}

std::optional<std::string> mismatch_of(const Tensor& array, const TensorSpec& input) {
  if (same_but_for_leading_ones(array.shape(), input.shape)) return std::nullopt;
  return formatted("input '{}' must have shape {}, but this has {}", input.name, to_string(input.shape),
                   to_string(array.shape()));
}

std::optional<std::string> mismatch_of(const MappedFile& raw, const TensorSpec& input) {
  const size_t size = raw.bytes().size();
  if (size == input.bytes() || size == float_bytes(input)) return std::nullopt;
  return formatted("a raw file for {} must have {} bytes{}, but this has {}", to_string(input), input.bytes(),
                   input.bytes() == float_bytes(input) ? "" : formatted(", or {} as float32", float_bytes(input)),
                   size);
}

}  // namespace

Sample::Sample(const SampleFiles& files) : name_(files.name()) {
  for (const SampleFiles::File& entry : files.files) {
    const MappedFile file(entry.path);
    within(entry.path.string(), [&] {
      switch (entry.kind) {
        case SampleFiles::Kind::kImage:
          return items_.push_back({entry.input, decode_image(file.bytes())});
        case SampleFiles::Kind::kNpy:
          return items_.push_back({entry.input, parse_npy(file.bytes())});
        case SampleFiles::Kind::kRaw:
          return items_.push_back({entry.input, file});
        case SampleFiles::Kind::kNpz:
          auto arrays = parse_npz(file.bytes());
          for (auto& [key, array] : arrays)
            items_.push_back({arrays.size() == 1 && !entry.input.empty() ? entry.input : key, std::move(array)});
      }
    });
  }
}

const Image* Sample::image() const {
  for (const Item& item : items_) {
    if (const auto* image = std::get_if<Image>(&item.content)) return image;
  }
  return nullptr;
}

std::optional<Photograph> Sample::photograph(const index::IndexT& index, size_t method) const {
  const List<index::PortT>& ports = index.methods[method]->inputs;
  if (ports.size() != 1) return std::nullopt;
  const index::CameraT* camera = ports[0]->camera.get();
  const Sample decoded = Sample(*this).with_images(*index.methods[method]);
  const Item* item = decoded.item_for(specs_of(ports), 0);
  const Image* image = item != nullptr ? std::get_if<Image>(&item->content) : nullptr;
  if (image == nullptr) return std::nullopt;
  const index::PreprocessingT& preprocessing = *index.preprocessing;
  const TensorSpec input =
      camera != nullptr ? TensorSpec{ports[0]->name, DataType::kFloat32, camera->shape} : spec_of(*ports[0]);
  const Fitting fitting = camera != nullptr ? fitting_through(*image, *camera, preprocessing.fit)
                                            : fitting_of(*image, input, preprocessing.fit);
  return {{*image, fitting, image_tensor(*image, input, fitting, preprocessing)}};
}

Sample Sample::with_frames(const index::MethodT& method, index::ImageFit fit) const {
  Sample result = *this;
  for_each_camera_item(method, [&](size_t item, const index::CameraT& camera) {
    if (const auto* image = std::get_if<Image>(&items_[item].content))
      result.items_[item].content = frame_showing(*image, camera, fit);
  });
  return result;
}

Sample Sample::with_images(const index::MethodT& method) && {
  for_each_camera_item(method, [&](size_t item, const index::CameraT& camera) {
    const TensorSpec frame{"", DataType::kUint8, frame_tensor_shape(camera)};
    const auto* array = std::get_if<Tensor>(&items_[item].content);
    const auto* raw = std::get_if<MappedFile>(&items_[item].content);
    if (array != nullptr && array->type() == frame.type && same_but_for_leading_ones(array->shape(), frame.shape))
      items_[item].content = decode_frame(array->bytes(), camera);
    if (raw != nullptr && raw->bytes().size() == frame.bytes())
      items_[item].content = decode_frame(raw->bytes(), camera);
  });
  return std::move(*this);
}

void Sample::for_each_camera_item(const index::MethodT& method,
                                  const std::function<void(size_t, const index::CameraT&)>& visit) const {
  const std::vector<TensorSpec> inputs = specs_of(method.inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Item* item = item_for(inputs, i);
    if (item != nullptr && method.inputs[i]->camera) visit(item - items_.data(), *method.inputs[i]->camera);
  }
}

void Sample::check_form(const index::MethodT& method) const {
  for_each_camera_item(method, [&](size_t item, const index::CameraT& camera) {
    const auto* raw = std::get_if<MappedFile>(&items_[item].content);
    const size_t frame = element_count(frame_tensor_shape(camera));
    const size_t size = raw != nullptr ? raw->bytes().size() : 0;
    const auto is_float_input = [&](const Shape& shape) { return size == element_count(shape) * sizeof(float); };
    if (size > frame && size % frame == 0 && !is_float_input(camera.shape) &&
        !is_float_input(frame_tensor_shape(camera)))
      fail("{}: it holds {} frames of {}x{}; put each in a file of its own", name_, size / frame, camera.width,
           camera.height);
  });
  for (const auto& state : method.states) {
    if (std::ranges::count(items_, state->input->name, &Item::input) > 0)
      fail("{}: it has an array for the state '{}', which follows from the steps before; leave that out", name_,
           state->input->name);
  }
}

std::string Sample::advice_for(const index::MethodT& method) const {
  const std::vector<TensorSpec> inputs = specs_of(method.inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (item_for(inputs, i) != nullptr) continue;
    for (const TensorSpec& output : specs_of(method.outputs)) {
      const auto is_alike = [&](const TensorSpec& input) {
        return input.type == output.type && input.shape == output.shape;
      };
      const auto input = std::ranges::find_if(inputs.begin() + 1, inputs.end(), is_alike);
      if (input != inputs.end())
        return formatted(". If '{1}' is a stream's state, compile with --state {0}:{1}", output.name, input->name);
    }
    return "";
  }
  if (method.states.empty() || inputs.empty()) return "";
  return formatted(". A sequence stacks its steps, as in STEPSx{}", to_string(inputs.front().shape));
}

const Sample::Item* Sample::item_for(Specs inputs, size_t position) const {
  if (inputs.size() == 1 && items_.size() == 1) return items_.data();
  const auto named = std::ranges::find(items_, inputs[position].name, &Item::input);
  if (named != items_.end()) return &*named;
  return items_.size() == inputs.size() && items_[position].input.empty() ? &items_[position] : nullptr;
}

std::optional<std::string> Sample::mismatch(Specs inputs) const {
  const auto problem = [&](const std::string& text) { return formatted("{}: {}", name_, text); };
  const auto names = [&] { return join(inputs, ", ", &TensorSpec::name); };
  if (items_.size() > 1 && items_.size() != inputs.size() && items_.front().input.empty()) {
    return problem(formatted("that is {} files, but the model has {}: {}", items_.size(),
                             plural(inputs.size(), "input"), names()));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Item* item = item_for(inputs, i);
    if (item == nullptr) {
      const bool is_bare = items_.size() == 1 && items_.front().input.empty();
      return problem(formatted(
          "{}; give a .npz with the keys {}, or a file for each in an input list",
          is_bare ? "it is only one of the inputs" : formatted("it has no array '{}'", inputs[i].name), names()));
    }
    if (const auto text =
            std::visit([&](const auto& content) { return mismatch_of(content, inputs[i]); }, item->content))
      return problem(*text);
  }
  return std::nullopt;
}

// How badly the images suit these inputs. Distorting or cropping an image does more harm than scaling it, and a larger
// batch would only repeat it.
double Sample::resize_cost(const index::MethodT& method) const {
  std::vector<TensorSpec> inputs = specs_of(method.inputs);
  double total = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* image = std::get_if<Image>(&item_for(inputs, i)->content);
    if (image == nullptr) continue;
    if (const auto& camera = method.inputs[i]->camera) inputs[i].shape = camera->shape;
    const ImageLayout layout = *image_layout(inputs[i].shape);
    const double wider = std::log(1.0 * layout.width / image->width);
    const double taller = std::log(1.0 * layout.height / image->height);
    const auto batch = static_cast<double>(inputs[i].shape.size() > 3 ? inputs[i].shape[0] : 1);
    total += std::abs(wider + taller) / 2 + 2 * std::abs(wider - taller) + 1e-6 * batch;
  }
  return total;
}

size_t Sample::choose_method(const Package& package, const std::string& name) const {
  if (!name.empty()) return package.find_method(name);
  const List<index::MethodT>& methods = package.index().methods;
  const auto mismatch_with = [&](size_t method) {
    return with_frames(*methods[method], package.index().preprocessing->fit)
        .mismatch(specs_of(methods[method]->inputs));
  };
  if (methods.size() == 1) return 0;
  std::vector<size_t> fitting;
  for (size_t i = 0; i < methods.size(); ++i) {
    if (!mismatch_with(i) || is_sequence_for(*methods[i])) fitting.push_back(i);
  }
  if (fitting.empty()) {
    fail("{}; it fits none of the methods {}", *mismatch_with(0), join(methods, ", ", &index::MethodT::name));
  }
  const auto is_raw = [](const Item& item) { return std::holds_alternative<MappedFile>(item.content); };
  if (fitting.size() > 1 && !is_image() && std::ranges::any_of(items_, is_raw)) {
    fail(Code::kUsage, "{}: a raw file has no shape, and this size fits the methods {}; choose one with --method",
         name_, join(fitting, ", ", [&](size_t method) { return methods[method]->name; }));
  }
  return std::ranges::min(fitting, {}, [&](size_t method) { return resize_cost(*methods[method]); });
}

std::vector<Tensor> Sample::tensors(Specs inputs, const index::PreprocessingT& preprocessing) const {
  if (const std::optional<std::string> problem = mismatch(inputs)) fail("{}", *problem);
  return within(name_, [&] {
    std::vector<Tensor> result;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto& content = item_for(inputs, i)->content;
      if (const auto* image = std::get_if<Image>(&content)) {
        result.push_back(
            image_tensor(*image, inputs[i], fitting_of(*image, inputs[i], preprocessing.fit), preprocessing));
      } else if (const auto* array = std::get_if<Tensor>(&content)) {
        result.push_back(converted(*array, inputs[i].type).reshaped(inputs[i].shape));
      } else {
        result.push_back(raw_tensor(std::get<MappedFile>(content).bytes(), inputs[i]));
      }
    }
    return result;
  });
}

std::vector<Tensor> Sample::tensors(const index::IndexT& index, size_t method) const {
  const List<index::PortT>& ports = index.methods.at(method)->inputs;
  const std::vector<TensorSpec> inputs = specs_of(ports);
  const Sample given = with_frames(*index.methods[method], index.preprocessing->fit);
  if (const std::optional<std::string> problem = given.mismatch(inputs))
    fail("{}{}", *problem, advice_for(*index.methods[method]));
  for (const auto& port : ports) {
    if (!given.has_image_for(inputs, port->name)) continue;
    for (const auto& target : index.targets) {
      const std::optional<ValueRange> usual = calibrated_range(*port, use_of(*target->plans[method], port->name));
      if (usual && spec_of(*port).type != DataType::kUint8)
        within(name_, [&] { check_takes_images(port->name, *usual, *index.preprocessing, "give an array"); });
    }
  }
  return given.tensors(inputs, *index.preprocessing);
}

bool Sample::has_image_for(Specs inputs, std::string_view name) const {
  const auto input = std::ranges::find(inputs, name, &TensorSpec::name);
  const Item* item = input != inputs.end() ? item_for(inputs, input - inputs.begin()) : nullptr;
  return item != nullptr && std::holds_alternative<Image>(item->content);
}

size_t Sample::count(Specs inputs) const {
  if (!mismatch(inputs)) return 1;
  std::set<int64_t> counts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i].shape;
    const Item* item = item_for(inputs, i);
    const Tensor* array = item != nullptr ? std::get_if<Tensor>(&item->content) : nullptr;
    if (array == nullptr || array->shape().empty() || shape.empty()) return 0;
    const std::span row = std::span(array->shape()).subspan(1);
    // Either each row is a whole input, or the rows are more of the input's batch.
    if (same_but_for_leading_ones(row, shape)) {
      counts.insert(array->shape()[0]);
    } else if (std::ranges::equal(row, std::span(shape).subspan(1))) {
      counts.insert(array->shape()[0] / shape[0]);
    } else {
      return 0;
    }
  }
  return counts.size() == 1 ? *counts.begin() : 0;
}

Sample Sample::unstacked(Specs inputs, size_t position) const {
  if (!mismatch(inputs)) return *this;
  std::vector<Item> items;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& array = std::get<Tensor>(item_for(inputs, i)->content);
    const size_t bytes = element_count(inputs[i].shape) * info(array.type()).size;
    items.push_back(
        {inputs[i].name, Tensor(array.type(), inputs[i].shape, array.bytes().subspan(position * bytes, bytes))});
  }
  return {name_, std::move(items)};
}

std::vector<llm::Token> read_tokens(const Path& path, const llm::Context& context) {
  std::vector<llm::Token> tokens;
  if (lowercase(path.extension().string()) == ".npy") {
    const MappedFile file(path);
    const Tensor ids = within(path.string(), [&] { return converted(parse_npy(file.bytes()), DataType::kInt32); });
    tokens.assign(ids.values<int32_t>().begin(), ids.values<int32_t>().end());
    if (!ids.shape().empty() && ids.shape().back() != std::ssize(tokens))
      fail("{} is {}; give the ids of one text", path.string(), to_string(ids.shape()));
  } else {
    tokens = context.encode_plain(read_text(path));
  }
  if (tokens.empty()) fail("{} has no tokens", path.string());
  return tokens;
}

}  // namespace hexane
