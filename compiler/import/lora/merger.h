// Changes to a checkpoint's tensors. Each wraps a tensor's `read`, so no merged matrix is ever held whole.
#pragma once

#include <set>

#include "compiler/import/checkpoint/stored.h"

namespace hexane {

constexpr const char* kEmbeddingTensor = "model.embed_tokens.weight";
constexpr const char* kHeadTensor = "lm_head.weight";

// One of an adapter's tensors, as rows. A vector's rows have one element.
struct AdapterTensor {
  Shape shape;
  std::function<std::vector<float>(int64_t first, int64_t count)> read;

  // It keeps the file mapped.
  static AdapterTensor of(const StoredTensor& stored, const std::shared_ptr<const MappedFile>& file);

  int64_t rows() const { return shape.front(); }
  int64_t columns() const { return element_count(shape) / rows(); }
  // Of a matrix, which this reads whole.
  AdapterTensor transposed() const;
};

// Where the model ties its head to its embedding: whether a change to either is one to both, or unties them.
enum class HeadTie { kKeep, kBreak };

// Each change fails unless the model has the tensor, in the shape that the change needs.
class Merger {
 public:
  explicit Merger(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  const Checkpoint& checkpoint() const { return checkpoint_; }
  bool has_tied_head() const { return has_tied_head_; }

  // The embedding and the head may get another number of rows.
  void replace(const std::string& name, const AdapterTensor& values, HeadTie tie);
  void replace_rows(const std::string& name, const std::vector<int64_t>& rows, const AdapterTensor& values,
                    HeadTie tie);
  // Adds scale * left * right.
  void add_product(const std::string& name, const AdapterTensor& left, const AdapterTensor& right, float scale,
                   HeadTie tie);
  // DoRA: gives each row the length that the vector has for it.
  void set_magnitudes(const std::string& name, const AdapterTensor& magnitudes, HeadTie tie);

  // Checks one adapter's changes as a whole, and adds its files' hash to the checkpoint's.
  void finish_adapter(std::function<uint64_t()> adapter_hash);

 private:
  using Edit = std::function<void(int64_t first, int64_t count, std::vector<float>& rows)>;

  Shape shape_of(const std::string& name) const;
  std::vector<LazyWeights::Part*> parts_to_change(const std::string& name, HeadTie tie);
  void apply(const std::string& name, HeadTie tie, const Edit& edit);

  Checkpoint& checkpoint_;
  const bool has_tied_head_ = !checkpoint_.tensors.contains(kHeadTensor);
  std::set<std::string> changed_;          // by this adapter
  std::set<std::string> changed_earlier_;  // by others
  bool changed_quantised_ = false;
};

}  // namespace hexane
