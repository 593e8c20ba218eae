// Results of long calibrations, kept in the cache so that an interrupted compile resumes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/base/cache.h"

namespace hexane {

class Memo {
 public:
  // The key must hold everything that the results depend on, but for their names. The cache may be null.
  Memo(const Cache* cache, std::string key) : cache_(cache), key_(std::move(key)) {}

  Memo under(const std::string& name) const { return {cache_, key_ + "\n" + name}; }

  template <typename T>
  using Arrays = std::vector<std::vector<T>>;

  template <typename T>
  std::optional<Arrays<T>> find(const std::string& name) const {
    const auto files = cache_ != nullptr ? cache_->get(under(name).key_) : std::nullopt;
    if (!files) return std::nullopt;
    Arrays<T> arrays;
    for (const MappedFile& file : *files) {
      const std::span values = values_in<const T>(file.bytes());
      arrays.emplace_back(values.begin(), values.end());
    }
    return arrays;
  }

  template <typename T>
  void keep(const std::string& name, const Arrays<T>& arrays) const {
    keep_bytes(name, map_to_vector(arrays, bytes_of<std::vector<T>>));
  }

  void keep_bytes(const std::string& name, const std::vector<Bytes>& arrays) const {
    if (cache_ != nullptr) cache_->put(under(name).key_, arrays);
  }

  template <typename T>
  Arrays<T> recall(const std::string& name, const std::function<Arrays<T>()>& compute) const {
    if (std::optional<Arrays<T>> found = find<T>(name)) return std::move(*found);
    Arrays<T> arrays = compute();
    keep(name, arrays);
    return arrays;
  }

 private:
  const Cache* cache_;
  std::string key_;
};

}  // namespace hexane
