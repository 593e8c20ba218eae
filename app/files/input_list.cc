#include "app/files/input_list.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "app/files/image.h"
#include "compiler/import/text_file.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;
using Kind = SampleFiles::Kind;

std::optional<Kind> kind_of(const Path& path) {
  static const std::map<std::string, Kind> kinds = {{".npy", Kind::kNpy}, {".npz", Kind::kNpz}, {".raw", Kind::kRaw},
                                                    {".bin", Kind::kRaw}, {".yuv", Kind::kRaw}, {".nv12", Kind::kRaw},
                                                    {".nv21", Kind::kRaw}};
  if (image_format_of(path) != nullptr) return Kind::kImage;
  const auto found = kinds.find(lowercase(path.extension().string()));
  return found != kinds.end() ? std::optional(found->second) : std::nullopt;
}

// Whether a link points to one of its own ancestors. Following it would loop, and list the ancestor's other files too.
bool leads_up(const Path& link, const Path& target) {
  const Path parent = fs::canonical(link.parent_path());
  return std::ranges::mismatch(target, parent).in1 == target.end();
}

// Lists a folder recursively, in order of name. A link's target is listed once, since a sample that counted twice could
// both calibrate and be held out. Links are visited last, so that a file keeps its own name if it can.
std::set<Path> files_below(const Path& folder) {
  std::set<Path> files;
  std::set<Path> seen;
  std::set<Path> repeats;
  for (std::deque<Path> waiting{folder}; !waiting.empty();) {
    const Path path = std::move(waiting.front());
    waiting.pop_front();
    std::error_code broken;  // a broken link counts as a file, so that an error names it
    const Path target = fs::canonical(path, broken);
    const bool is_folder = !broken && fs::is_directory(target);
    const bool counts_once = is_folder || (!broken && kind_of(path));
    if (counts_once && (!seen.insert(target).second || (path != folder && leads_up(path, target)))) {
      repeats.insert(path);
    } else if (!is_folder) {
      files.insert(path);
    } else {
      for (const fs::directory_entry& entry : std::set(fs::directory_iterator(path), fs::directory_iterator())) {
        if (entry.path().filename().string().starts_with('.')) continue;  // such as macOS's ._photo.jpg
        waiting.insert(entry.is_symlink() ? waiting.end() : waiting.begin(), entry.path());
      }
    }
  }
  if (!repeats.empty()) {
    log::note("passing over {} that would be read twice or in a loop, such as {}", plural(repeats.size(), "path"),
              repeats.begin()->string());
  }
  return files;
}

std::vector<Path> list_folder(const Path& folder) {
  constexpr std::string_view kWanted = "JPEG, PNG, WebP, BMP, .npy, .npz";
  std::vector<Path> samples;
  std::vector<Path> raw;
  std::vector<Path> others;
  std::map<std::string_view, std::vector<Path>> unread_images;
  for (const Path& file : files_below(folder)) {
    const std::optional<Kind> kind = kind_of(file);
    if (const ImageFormat* format = image_format_of(file); format != nullptr && format->decode == nullptr) {
      unread_images[format->name].push_back(file);
    } else {
      (!kind ? others : kind == Kind::kRaw ? raw : samples).push_back(file);
    }
  }
  for (const auto& [format, files] : unread_images) {
    log::note("passing over {} in {}, such as {}; convert such images to JPEG or PNG",
              plural(files.size(), formatted("{} image", format)), folder.string(), files.front().filename().string());
  }
  // Raw files often lie beside the photographs that they were made from.
  std::ranges::move(raw, std::back_inserter(samples.empty() ? samples : others));
  if (samples.empty()) fail("the folder {} has no samples; it needs {} or .raw files", folder.string(), kWanted);
  if (!others.empty()) {
    log::note("passing over {} in {} that {} not {}, such as {}", plural(others.size(), "file"), folder.string(),
              others.size() == 1 ? "is" : "are", kWanted, std::ranges::min(others).filename().string());
  }
  return samples;
}

std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted || (c != ' ' && c != '\t')) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

std::optional<Path> locate(std::string name, const Path& list) {
  const auto is_file = [](const Path& path) {
    std::error_code ignored;  // a whole line is tried as a name, and may be too long for one
    return fs::is_regular_file(path, ignored);
  };
  if (!is_file(name) && !is_file(list.parent_path() / name)) std::ranges::replace(name, '\\', '/');
  Path beside = list.parent_path() / name;
  if (!is_file(beside)) return is_file(name) ? std::optional<Path>(name) : std::nullopt;
  if (is_file(name) && !std::ranges::equal(MappedFile(name).bytes(), MappedFile(beside).bytes())) {
    fail("{} is both beside the list and in the current folder, and the two differ; give its full path", name);
  }
  return beside;
}

std::optional<SampleFiles::File> find_entry(const std::string& entry, const Path& list) {
  const size_t mark = entry.find(":=");
  const std::optional<Path> path = locate(mark == entry.npos ? entry : entry.substr(mark + 2), list);
  if (!path) return std::nullopt;
  return {{*path, kind_of(*path).value_or(Kind::kRaw), mark == entry.npos ? "" : entry.substr(0, mark)}};
}

SampleFiles parse_line(const std::string& line, const Path& list) {
  if (const auto whole = find_entry(line, list)) return {{*whole}};  // its spaces may be part of one name
  SampleFiles sample;
  for (const std::string& word : words_of(line)) {
    const std::optional<SampleFiles::File> file = find_entry(word, list);
    if (!file) fail("there is no file {}, beside the list or in the current folder", word);
    if (!file->input.empty() && std::ranges::count(sample.files, file->input, &SampleFiles::File::input) > 0)
      fail("it names the input '{}' twice", file->input);
    sample.files.push_back(*file);
  }
  return sample;
}

}  // namespace

std::string SampleFiles::name() const {
  return join(files, " ", [](const File& file) { return file.path.string(); });
}

std::vector<SampleFiles> list_samples(const std::vector<Path>& paths) {
  std::vector<SampleFiles> samples;
  for (const Path& path : paths) {
    if (!fs::exists(path)) fail("there is no file or folder {}", path.string());
    for (const Path& file : fs::is_directory(path) ? list_folder(path) : std::vector{path})
      samples.push_back({{{file, kind_of(file).value_or(Kind::kImage)}}});
  }
  return samples;
}

std::vector<SampleFiles> in_order_of_time(std::vector<SampleFiles> samples) {
  const auto path_of = [](const SampleFiles& sample) { return sample.files.front().path; };
  if (std::ranges::is_sorted(samples, {}, path_of)) {
    std::ranges::stable_sort(samples, [&](const SampleFiles& a, const SampleFiles& b) {
      return strverscmp(path_of(a).c_str(), path_of(b).c_str()) < 0;
    });
  }
  return samples;
}

bool share_folder(const SampleFiles& a, const SampleFiles& b) {
  return a.files.front().path.parent_path() == b.files.front().path.parent_path();
}

std::vector<SampleFiles> read_input_list(const Path& list) {
  const std::vector<std::string> lines = lines_of(read_text(list));
  std::vector<SampleFiles> samples;
  for (size_t i = 0; i < lines.size(); ++i) {
    // '#' and '%' start qnn-net-run's header lines, which choose its outputs.
    if (lines[i].empty() || lines[i].starts_with('#') || lines[i].starts_with('%')) continue;
    samples.push_back(
        within(formatted("{}, line {}", list.string(), i + 1), [&] { return parse_line(lines[i], list); }));
  }
  if (samples.empty()) fail("{} lists no inputs; it needs a line of file names for each inference", list.string());
  return samples;
}

std::vector<SampleFiles> list_calibration_samples(const std::vector<Path>& paths) {
  std::vector<SampleFiles> samples;
  for (const Path& path : paths) {
    // Images have a zero byte near their start, and text has none.
    const bool is_list = !kind_of(path) && fs::is_regular_file(path) &&
                         (lowercase(path.extension().string()) == ".txt" ||
                          MappedFile(path).text().find('\0') == std::string_view::npos);
    std::ranges::move(is_list ? read_input_list(path) : list_samples({path}), std::back_inserter(samples));
  }
  return samples;
}

}  // namespace hexane
