#include "compiler/pipeline/request.h"

#include <cmath>
#include <regex>

#include "compiler/engines/registry.h"
#include "compiler/import/checkpoint/open.h"
#include "compiler/import/gguf/gguf.h"
#include "dsp/wire/decoder.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/package/camera.h"

namespace hexane {
namespace {

std::vector<const EngineCompiler*> find_engines(const std::vector<std::string>& names) {
  std::vector<const EngineCompiler*> engines;
  for (const std::string& name : names) {
    const EngineCompiler* engine = &find_engine(name);
    if (std::ranges::count(engines, engine) == 0) engines.push_back(engine);
  }
  if (engines.empty()) engines.push_back(all_engines().front());
  return engines;
}

constexpr Recipe kRecipes[] = {{"auto", 8, 8},   {"8a8w", 8, 8},     {"16a8w", 16, 8},
                               {"16a4w", 16, 4}, {"16a16w", 16, 16}, {"fp16", 0, 16}};

Recipe find_recipe(const std::string& name, const char* flag, std::span<const Recipe> recipes) {
  const auto found = std::ranges::find(recipes, lowercase(name), &Recipe::name);
  if (lowercase(name) == "q4" || lowercase(name) == "q8")
    fail(Code::kUsage, "{} is for language models; for this one, {} takes {}", name, flag,
         join(recipes, ", ", &Recipe::name));
  if (found == recipes.end())
    fail(Code::kUsage, "unknown recipe '{}'; {} takes {}", name, flag, join(recipes, ", ", &Recipe::name));
  return *found;
}

Override parse_override(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == text.npos || equals == 0)
    fail(Code::kUsage, "--quant-node takes a node's name or a glob, and a recipe, as in 'layer1*=16a8w'; not '{}'",
         text);
  std::vector<Recipe> recipes(std::begin(kRecipes) + 1, std::end(kRecipes) - 1);
  recipes.push_back({"float", 0, 32});
  return {text.substr(0, equals), find_recipe(text.substr(equals + 1), "--quant-node", recipes)};
}

Goal find_goal(const CompileOptions& options) {
  Goal goal{find_recipe(options.recipe, "--quant", kRecipes), {}, *options.target_sqnr};
  std::ranges::transform(options.node_recipes, std::back_inserter(goal.overrides), parse_override);
  goal.is_default = goal.recipe.is_auto() && !options.target_sqnr.given &&
                    std::ranges::none_of(goal.overrides, &Recipe::is_integer, &Override::recipe);
  goal.may_use_float = !options.no_fallback;
  if (!goal.recipe.is_integer() && !goal.overrides.empty())
    fail(Code::kUsage, "--quant-node needs an integer recipe for the other nodes, not {}", goal.recipe.name);
  if (!(goal.target_sqnr > 0 && goal.target_sqnr <= 200))
    fail(Code::kUsage, "--target-sqnr takes decibels above 0 and up to 200, not {}", goal.target_sqnr);
  if (options.target_sqnr.given && !goal.recipe.is_auto())
    log::note("--target-sqnr steers only --quant auto, so with {} it has no effect", goal.recipe.name);
  return goal;
}

// None for auto.
std::optional<bool> find_switch(const char* flag, const std::string& name) {
  if (lowercase(name) == "auto") return std::nullopt;
  if (lowercase(name) != "on" && lowercase(name) != "off")
    fail(Code::kUsage, "{} takes auto, on or off, not '{}'", flag, name);
  return lowercase(name) == "on";
}

std::optional<int> find_kv_bits(const std::string& name) {
  if (lowercase(name) == "auto") return std::nullopt;
  if (name != "8" && name != "16") fail(Code::kUsage, "--kv-bits takes auto, 8 or 16, not '{}'", name);
  return std::stoi(name);
}

// One of the index's enums, by its name.
template <typename Enum, size_t kCount>
Enum find_choice(const char* flag, const std::string& name, const Enum (&all)[kCount], const char* (*name_of)(Enum)) {
  std::vector<std::string> names;
  for (const Enum choice : all) {
    if (lowercase(name) == names.emplace_back(lowercase(name_of(choice)))) return choice;
  }
  fail(Code::kUsage, "{} takes {} or {}, not '{}'", flag, join(std::span(names).first(kCount - 1)), names.back(), name);
}

// The nth shape of a name belongs to the nth method. A name that is given once serves all.
std::vector<ShapesByName> shapes_of_methods(const std::vector<std::string>& texts) {
  std::map<std::string, std::vector<Shape>> given;
  size_t count = 1;
  for (const std::string& text : texts) {
    auto [name, shape] = parse_shape(text);
    given[name].push_back(std::move(shape));
    count = std::max(count, given[name].size());
  }
  std::vector<ShapesByName> methods;
  for (size_t method = 0; method < count; ++method) {
    ShapesByName shapes;
    for (const auto& [name, list] : given) {
      if (list.size() != 1 && list.size() != count) {
        fail(Code::kUsage,
             "--shape gives {} shapes for '{}' but {} for another input; give one, or one for each method", list.size(),
             name, count);
      }
      shapes[name] = list[method % list.size()];
    }
    if (std::ranges::count(methods, shapes) == 0) methods.push_back(std::move(shapes));
  }
  return methods;
}

CameraRequest parse_camera(const std::string& text) {
  static const std::regex form(R"((?:(.+)=)?(\w+):(\d{1,9})[xX](\d{1,9})(?::(\w+))?)");
  constexpr size_t kLongest = 1000;  // since matching recurses
  std::smatch parts;
  if (text.size() > kLongest || !std::regex_match(text, parts, form))
    fail(Code::kUsage, "--camera takes a format and a size, as in nv12:1920x1080; not '{}'", text);
  const CameraRequest camera{
      parts[1], find_choice("--camera", parts[2], index::EnumValuesPixelFormat(), index::EnumNamePixelFormat),
      static_cast<uint32_t>(std::stoul(parts[3])), static_cast<uint32_t>(std::stoul(parts[4])),
      parts[5].matched ? find_choice("--camera", parts[5], index::EnumValuesColourSpace(), index::EnumNameColourSpace)
                       : index::ColourSpace::Bt601};
  if (std::min(camera.width, camera.height) == 0 || std::max(camera.width, camera.height) > kMaxFrameSide)
    fail(Code::kUsage, "--camera {}: a frame's sides have from 1 to {} pixels", text, kMaxFrameSide);
  if (has_chroma_plane(camera.format) && (camera.width | camera.height) % 2 != 0)
    fail(Code::kUsage, "--camera {}: this format has an even width and height", text);
  if (!has_chroma_plane(camera.format) && parts[5].matched)
    fail(Code::kUsage, "--camera {}: only nv12 and nv21 have a colour space", text);
  return camera;
}

std::vector<float> per_channel(const char* flag, std::vector<float> values, float fallback, size_t channels) {
  if (values.size() <= 1) values.assign(channels, values.empty() ? fallback : float{values.front()});
  if (values.size() != channels || (channels != 1 && channels != 3) ||
      !std::ranges::all_of(values, [](float v) { return std::isfinite(v); })) {
    fail(Code::kUsage, "{} takes one number, or three as R,G,B", flag);
  }
  return values;
}

void check_range(const char* flag, std::optional<int64_t> given, int64_t least, int64_t most) {
  if (given && (*given < least || *given > most))
    fail(Code::kUsage, "{} takes {} to {}, not {}", flag, least, most, *given);
}

struct LanguageRecipe {
  std::string_view name;
  std::optional<int> bits = {};
  std::optional<bool> blockwise = {};
};

constexpr LanguageRecipe kLanguageRecipes[] = {{"auto"},     {"q8", 8},           {"q4", 4},
                                               {"16a8w", 8}, {"16a4w", 4, false}, {"16a4w_block", 4, true}};

// Speculative decoding is the default where it cannot change a reply.
index::Mode find_mode(const CompileOptions& options, std::span<const EngineCompiler* const> engines) {
  if (options.mode) return find_choice("--model-mode", *options.mode, index::EnumValuesMode(), index::EnumNameMode);
  return std::ranges::all_of(engines, &EngineCompiler::modes_agree) ? index::Mode::Lookahead : index::Mode::Hybrid;
}

std::optional<LanguageRequest> find_language(const ModelFile& model, const CompileOptions& options,
                                             std::span<const EngineCompiler* const> engines) {
  if (model.bytes && as_text(*model.bytes).starts_with(kGgufMagic))
    fail(Code::kUsage, "{} is a GGUF file, and a language model is not read from bytes; give its path",
         model.path.string());
  if (model.bytes || !is_language_model(model.path)) {
    if (!options.adapters.empty())
      fail(Code::kUsage, "--lora is for language models; merge the adapter before exporting this one");
    if (options.mode || options.prefill_tokens.given || options.context.given || options.group.given ||
        options.kv_bits.given || options.coarse_head.given || options.shards)
      log::note(
          "this is no language model, so --model-mode, --prefill-ar-len, --max-seq-len, --group-size, "
          "--kv-bits, --coarse-head and --num-sharding have no effect");
    return std::nullopt;
  }
  if (!std::ranges::all_of(engines, &EngineCompiler::uses_npu)) {
    auto able = all_engines() | std::views::filter(&EngineCompiler::uses_npu);
    fail(Code::kUsage, "language models run only on --engine {}",
         join(std::vector(able.begin(), able.end()), " or ", &EngineCompiler::name));
  }
  if (!options.node_recipes.empty() || options.target_sqnr.given || !options.shapes.empty() || options.labels)
    fail(Code::kUsage, "--quant-node, --target-sqnr, --shape and --labels are not for language models");
  if (options.changes_ports()) fail(Code::kUsage, "{} are not for language models", kPortFlags);
  if (!options.mean.empty() || !options.std.empty() || !options.fit.empty())
    log::note("a language model takes no images, so --mean, --std and --fit have no effect");
  const auto* recipe = std::ranges::find(kLanguageRecipes, lowercase(options.recipe), &LanguageRecipe::name);
  if (recipe == std::end(kLanguageRecipes)) {
    fail(Code::kUsage, "for a language model, --quant takes {}; not '{}'",
         join(kLanguageRecipes, ", ", &LanguageRecipe::name), options.recipe);
  }
  const int64_t group = *options.group;
  if (group != 32 && group != 64 && group != 128) fail(Code::kUsage, "--group-size takes 32, 64 or 128, not {}", group);
  for (const auto& [flag, is_given] : {std::pair("--group-size", options.group.given.has_value()),
                                       std::pair("--kv-bits", options.kv_bits.given.has_value()),
                                       std::pair("--coarse-head", options.coarse_head.given.has_value()),
                                       std::pair("--num-sharding", options.shards.has_value())}) {
    for (const EngineCompiler* owner : all_engines()) {
      if (is_given && owner->owns_flag(flag) && std::ranges::count(engines, owner) == 0)
        log::note("{} is for the {} engine, so it has no effect", flag, owner->name());
    }
  }
  check_range("--num-sharding", options.shards, 1, 64);
  check_range("--max-seq-len", options.context.given, 2, wire::kMaxContext);
  check_range("--prefill-ar-len", options.prefill_tokens.given, 1, 1024);
  return LanguageRequest{recipe->bits, recipe->blockwise, find_kv_bits(*options.kv_bits),
                         find_switch("--coarse-head", *options.coarse_head), find_mode(options, engines)};
}

}  // namespace

Request::Request(const ModelFile& file, const CompileOptions& given)
    : model(file),
      options(given),
      engines(find_engines(options.engines)),
      language(find_language(model, options, engines)),
      socs(find_socs(options)),
      goal(find_goal(language ? CompileOptions() : options)),
      weight_sharing(find_switch("--weight-sharing", options.weight_sharing)),
      shapes(shapes_of_methods(options.shapes)),
      cameras(map_to_vector(options.cameras, parse_camera)),
      max_lengths(parse_lengths(options.max_lengths)) {
  for (const EngineCompiler* engine : engines) {
    if (!cameras.empty() && !engine->takes_frames())
      fail(Code::kUsage, "the {} engine takes no frames; leave out --camera, or --engine", engine->name());
  }
  if (!uses_npu() && (!goal.recipe.is_auto() || !goal.overrides.empty()))
    log::note("the {} engine runs the float model, so --quant has no effect", engines.front()->name());

  const size_t channels = std::max({options.mean.size(), options.std.size(), size_t{1}});
  mean = per_channel("--mean", options.mean, 0, channels);
  std = per_channel("--std", options.std, 1, channels);
  if (std::ranges::min(std) <= 0) fail(Code::kUsage, "--std must be above zero");
  if (std::ranges::max(mean) > 1 || std::ranges::max(std) > 16)
    fail(Code::kUsage, "--mean and --std apply to images scaled to 0..1; yours are for 0..255, so divide both by 255");
  if (!options.fit.empty())
    fit = find_choice("--fit", options.fit, index::EnumValuesImageFit(), index::EnumNameImageFit);
}

void Request::settle_chips() {
  if (socs.empty() && uses_npu())
    fail(Code::kUsage, "say which chip to compile for, such as --soc SA8295; `hexane socs` lists them");
  for (const Soc& soc : socs) {
    for (const EngineCompiler* engine : engines) engine->check(soc, goal.recipe);
    if (!soc.known_vtcm_mb) log::note("the VTCM size of {} is not known; planning for {} MB", soc.name, soc.vtcm_mb());
  }
  if (socs.empty()) socs.emplace_back();
}

}  // namespace hexane
