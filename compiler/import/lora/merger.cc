#include "compiler/import/lora/merger.h"

#include <cmath>
#include <numeric>

#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

bool has_token_rows(const std::string& name) { return name == kEmbeddingTensor || name == kHeadTensor; }

std::vector<float> finite(const std::string& name, std::vector<float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    fail("with the adapter, tensor {} holds a value that is not finite; its training may have diverged", name);
  return values;
}

void require_fit(bool fits, const std::string& name, const Shape& own, const Shape& given) {
  if (!fits)
    fail("it gives {} for {}, which is {}; the adapter is for another model", to_string(given), name, to_string(own));
}

}  // namespace

AdapterTensor AdapterTensor::of(const StoredTensor& stored, const std::shared_ptr<const MappedFile>& file) {
  if (stored.shape.empty()) fail("it is a single number");
  const int64_t columns = element_count(stored.shape) / stored.shape[0];
  const Storage& storage = *stored.storage;
  if (columns % storage.block != 0) fail("it is a vector of {}; Hexane reads vectors of floats", storage.name);
  return {stored.shape, [&storage, bytes = stored.bytes, columns, file](int64_t first, int64_t count) {
            const int64_t blocks = columns / storage.block;
            std::vector<float> values(count * columns);
            storage.decode(bytes.data() + first * blocks * storage.block_bytes, count * blocks, values.data());
            return values;
          }};
}

AdapterTensor AdapterTensor::transposed() const {
  if (shape.size() != 2) fail("it is {}, and should be a matrix", to_string(shape));
  const auto values = std::make_shared<const std::vector<float>>(read(0, rows()));
  return {{shape[1], shape[0]}, [values, rows = shape[0], columns = shape[1]](int64_t first, int64_t count) {
            std::vector<float> result(count * rows);
            for (int64_t i = 0; i < std::ssize(result); ++i)
              result[i] = (*values)[i % rows * columns + first + i / rows];
            return result;
          }};
}

// As rows and columns.
Shape Merger::shape_of(const std::string& name) const {
  auto found = checkpoint_.tensors.find(name);
  if (found == checkpoint_.tensors.end() && name == kHeadTensor) found = checkpoint_.tensors.find(kEmbeddingTensor);
  if (found == checkpoint_.tensors.end()) fail("the model has no tensor {}", printable(name));
  return {found->second.rows, std::ssize(found->second.read(0, 1))};
}

std::vector<LazyWeights::Part*> Merger::parts_to_change(const std::string& name, HeadTie tie) {
  auto& tensors = checkpoint_.tensors;
  std::vector<std::string> names{name};
  if (has_tied_head_ && has_token_rows(name) && tie == HeadTie::kKeep) {
    names = {kEmbeddingTensor};
    if (tensors.contains(kHeadTensor)) names.emplace_back(kHeadTensor);  // another change has untied it
  } else if (has_token_rows(name) && !tensors.contains(kHeadTensor)) {
    (tensors[kHeadTensor] = tensors.at(kEmbeddingTensor)).name = kHeadTensor;
    if (changed_earlier_.contains(kEmbeddingTensor)) changed_earlier_.insert(kHeadTensor);
  }
  changed_.insert(names.begin(), names.end());
  return map_to_vector(names, [&](const std::string& each) { return &tensors.at(each); });
}

// A part keeps `quantised_as`, so by default it gets 8 bits. On its file's own grid, most of a change would round away.
void Merger::apply(const std::string& name, HeadTie tie, const Edit& edit) {
  const Shape shape = shape_of(name);
  for (LazyWeights::Part* part : parts_to_change(name, tie)) {
    require_fit(part->rows == shape[0], part->name, shape_of(part->name), shape);
    part->read = [name, edit, read = part->read](int64_t first, int64_t count) {
      std::vector<float> rows = read(first, count);
      edit(first, count, rows);
      return finite(name, std::move(rows));
    };
    part->format = {};
    part->blocks = {};
    changed_quantised_ = changed_quantised_ || !part->quantised_as.empty();
  }
}

void Merger::replace(const std::string& name, const AdapterTensor& values, HeadTie tie) {
  const Shape shape = shape_of(name);
  const bool rows_fit = has_token_rows(name) ? values.rows() <= kMaxVocabulary : values.rows() == shape[0];
  require_fit(rows_fit && values.columns() == shape[1], name, shape, values.shape);
  for (LazyWeights::Part* part : parts_to_change(name, tie)) {
    if (changed_earlier_.contains(part->name))
      fail("it replaces {}, which would undo an earlier adapter's change; give this adapter first", part->name);
    *part = {part->name, values.rows(),
             [name, values](int64_t first, int64_t count) { return finite(name, values.read(first, count)); }};
  }
}

void Merger::replace_rows(const std::string& name, const std::vector<int64_t>& rows, const AdapterTensor& values,
                          HeadTie tie) {
  const Shape shape = shape_of(name);
  if (values.rows() != std::ssize(rows)) fail("it has {} rows for {}", values.rows(), plural(rows.size(), "token"));
  require_fit(values.columns() == shape[1], name, shape, values.shape);
  std::map<int64_t, int64_t> sources;
  for (int64_t source = 0; const int64_t row : rows) {
    if (row >= shape[0]) fail("it replaces row {} of {}, which has {}", row, name, shape[0]);
    sources[row] = source++;
  }
  apply(name, tie, [sources, values, columns = shape[1]](int64_t first, int64_t count, std::vector<float>& to) {
    for (auto at = sources.lower_bound(first); at != sources.end() && at->first < first + count; ++at)
      std::ranges::copy(values.read(at->second, 1), &to[(at->first - first) * columns]);
  });
}

void Merger::add_product(const std::string& name, const AdapterTensor& left, const AdapterTensor& right, float scale,
                         HeadTie tie) {
  const Shape shape = shape_of(name), given{left.rows(), right.columns()};
  const int64_t rank = right.rows();
  if (left.columns() != rank)
    fail("its factors are {} and {}, whose ranks differ", to_string(left.shape), to_string(right.shape));
  require_fit(given == shape, name, shape, given);
  apply(name, tie, [=, columns = shape[1]](int64_t first, int64_t count, std::vector<float>& to) {
    const std::vector<float> weights = left.read(first, count), basis = right.read(0, rank);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t k = 0; k < rank; ++k) {
        const float weight = scale * weights[row * rank + k];
        for (int64_t i = 0; i < columns; ++i) to[row * columns + i] += weight * basis[k * columns + i];
      }
    }
  });
}

void Merger::set_magnitudes(const std::string& name, const AdapterTensor& magnitudes, HeadTie tie) {
  const Shape shape = shape_of(name);
  require_fit(magnitudes.rows() == shape[0] && magnitudes.columns() == 1, name, shape, magnitudes.shape);
  apply(name, tie, [magnitudes, columns = shape[1]](int64_t first, int64_t count, std::vector<float>& to) {
    const std::vector<float> wanted = magnitudes.read(first, count);
    for (int64_t i = 0; i < count; ++i) {
      const std::span row(&to[i * columns], columns);
      const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
      for (float& value : row) value = static_cast<float>(value * (wanted[i] / length));
    }
  });
}

void Merger::finish_adapter(std::function<uint64_t()> adapter_hash) {
  if (changed_.empty()) fail("it changes none of the language model's tensors");
  changed_earlier_.merge(std::exchange(changed_, {}));
  const int64_t tokens = shape_of(kEmbeddingTensor)[0], scored = shape_of(kHeadTensor)[0];
  if (tokens != scored) fail("it leaves the embedding with {} tokens, but the head with {}", tokens, scored);
  checkpoint_.config.vocab_size = tokens;
  checkpoint_.hash = [before = checkpoint_.hash, own = std::move(adapter_hash)] {
    return hash(bytes_of(std::vector{before(), own()}));
  };
  if (std::exchange(changed_quantised_, false)) {
    log::note(
        "the adapter changes weights that are quantised already, so they are rounded again; 8 bits keep the adapter, "
        "but 4 can lose most of it");
  }
}

}  // namespace hexane
