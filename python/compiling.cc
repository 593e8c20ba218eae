// The compiler's part of hexane._native.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <sstream>

#include "app/compile.h"
#include "python/native.h"
#include "runtime/package/header.h"

namespace hexane {
namespace {

// Sets a flag's field from a value's text, or appends to it. Returns false if the text is not of the field's type.
template <typename T>
bool assign(T& field, const std::string& text) {
  if constexpr (std::is_same_v<T, bool>) {
    field = text == "on";
    return field || text == "off";
  } else if constexpr (std::is_arithmetic_v<T>) {
    std::istringstream stream(text);
    return stream >> field && stream.eof();
  } else if constexpr (requires { field.given; }) {
    return assign(field.given, text);
  } else if constexpr (requires { field.has_value(); }) {
    return assign(field.emplace(), text);
  } else if constexpr (requires { field.emplace_back(); }) {
    return assign(field.emplace_back(), text);
  } else {
    field = text;
    return true;
  }
}

void set_flag(CompileArguments& arguments, const std::string& flag, const Strings& values) {
  bool is_known = false;
  arguments.for_each_flag([&](auto& field, const std::string& names, std::string_view placeholder, const char*) {
    if (("," + names + ",").find("," + flag + ",") == names.npos) return;
    is_known = true;
    if (values.size() > 1 && !requires { field.emplace_back(); })
      fail(Code::kUsage, "{} takes one value, not {}", flag, values.size());
    const auto set = [&](const std::string& text) {
      if (!assign(field, text))
        fail(Code::kUsage, "{} takes {}, not '{}'", flag, placeholder.empty() ? "True or False" : placeholder, text);
    };
    if (placeholder.find(',') == placeholder.npos) return void(std::ranges::for_each(values, set));
    std::istringstream items(join(values, ","));
    for (std::string item; std::getline(items, item, ',');) set(item);
  });
  if (!is_known) fail(Code::kUsage, "there is no flag {}; `hexane compile --help` lists them", flag);
}

// Texts come as bytes, since a file's name need not be UTF-8.
void compile_model(const Path& name, const std::optional<nb::bytes>& contents,
                   const std::vector<std::pair<std::string, std::vector<nb::bytes>>>& flags,
                   const nb::callable& progress) {
  CompileArguments arguments;
  arguments.model = {name, contents ? std::optional(bytes_in(*contents)) : std::nullopt};
  arguments.progress = [&](std::string_view activity, size_t done, size_t total) {
    call_python([&] { progress(to_python(activity), done, total); });
  };
  for (const auto& [flag, given] : flags) {
    Strings values;
    for (const nb::bytes& value : given) values.emplace_back(as_text(bytes_in(value)));
    without_gil([&] { set_flag(arguments, flag, values); });
  }
  without_gil([&] { compile_to_file(std::move(arguments)); });
}

void copy_package(const Path& from, const Path& to) {
  std::vector<MappedFile> kept{MappedFile(from)};
  PackageFiles files{{kept[0].bytes()}, {}};
  std::error_code absent;
  for (const Path& file : std::filesystem::directory_iterator(companion_folder(from), absent))
    files.companions.push_back(kept.emplace_back(file).bytes());
  files.write(to);
}

}  // namespace

void define_compiling(nb::module_& module) {
  module.def("compile", compile_model, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("copy", [](const Path& from, const Path& to) { without_gil([&] { copy_package(from, to); }); });
}

}  // namespace hexane
