#pragma once

#include <filesystem>
#include <list>

namespace hexane {

// Removes whatever is at a path, when this goes or when a signal ends the command. Make this before the file.
class Temporary {
 public:
  explicit Temporary(std::filesystem::path path);
  Temporary(const Temporary&) = delete;
  ~Temporary();

  const std::filesystem::path& path() const { return entry_->path; }

  // It stays after all.
  void keep();

  // For a command, not for the library: signals are the whole process's.
  static void remove_all_on_signals();

 private:
  struct Entry {
    std::filesystem::path path;
    bool is_kept = false;
  };
  static std::list<Entry>& entries();

  std::list<Entry>::iterator entry_;
};

}  // namespace hexane
