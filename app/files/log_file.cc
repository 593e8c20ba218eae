#include "app/files/log_file.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "compiler/import/zip.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr uint64_t kMaxLogBytes = uint64_t{2} << 30;

// zlib gives a file that is not gzipped as it is.
std::string read_gunzipped(const Path& path) {
  constexpr size_t kChunk = 1 << 20;
  std::error_code unknown;
  if (const uint64_t size = std::filesystem::file_size(path, unknown); !unknown && size > kMaxLogBytes)
    fail("it has {}; the limit is {}, so cut out the part that matters", format_bytes(size),
         format_bytes(kMaxLogBytes));
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) fail("cannot read it: {}", std::strerror(errno));
  std::string contents;
  std::vector<char> chunk(kChunk);
  for (int size = 0; (size = gzread(file.get(), chunk.data(), kChunk)) > 0; contents.append(chunk.data(), size)) {
    if (contents.size() + size > kMaxLogBytes)
      fail("it holds more than the limit of {}; cut out the part that matters", format_bytes(kMaxLogBytes));
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) fail("cannot read it: {}", std::strerror(errno));
  if (status != Z_OK) fail("the gzip file is damaged or truncated; copy it again");
  return contents;
}

// A bug report has many files, and names the one with the logs in main_entry.txt.
std::string find_log(Bytes archive) {
  constexpr uint64_t kMaxNameBytes = 4096;
  std::vector<std::string> names;
  std::string main_entry;
  const auto is_main_entry = [&](std::string_view name, Bytes) {
    if (!name.ends_with('/') && !name.starts_with("__MACOSX/")) names.emplace_back(name);
    return name == "main_entry.txt";
  };
  const auto take = [&](std::string_view, Bytes text) {
    main_entry = as_text(text).substr(0, as_text(text).find_first_of("\r\n"));
  };
  if (!read_zip(archive, is_main_entry, take, kMaxNameBytes))
    fail("the zip file is damaged or truncated; copy it again");
  if (std::ranges::count(names, main_entry) > 0) return main_entry;
  if (names.size() == 1) return names.front();
  const size_t files = names.size();
  std::erase_if(names, [](const Path& name) {
    return !name.stem().string().starts_with("bugreport") || name.extension() != ".txt";
  });
  if (names.size() == 1) return names.front();
  fail("the zip file holds {}, and is not one bug report; unpack it, and give the log", plural(files, "file"));
}

}  // namespace

void read_log(const Path& path, const std::function<void(std::string_view member, std::string_view log)>& visit) {
  const std::string contents = read_gunzipped(path);
  if (!contents.starts_with("PK\3\4") && !contents.starts_with("PK\5\6")) return visit("", contents);
  const std::string member = find_log(bytes_of(contents));
  read_zip(
      bytes_of(contents), [&](std::string_view name, Bytes) { return name == member; },
      [&](std::string_view name, Bytes log) { visit(name, as_text(log)); }, kMaxLogBytes);
}

}  // namespace hexane
