// What comparing a package with its float model has found.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/quant/mixed_precision/noise.h"

namespace hexane::compare {

// How near tensors are to what they should be, over all that have been added.
class Accuracy {
 public:
  void add(const Tensor& actual, const Tensor& expected);
  // For a language model's values, in which each token's row weighs the same.
  void add_rows(const Tensor& actual, const Tensor& expected);

  // As the compiler evaluates such a part: by its worst group of channels, or by a probability's absolute error.
  void add(const Part& part, const Tensor& actual, const Tensor& expected);

  // Floats have an SQNR, in dB. Integers have an agreement: the share that are equal.
  std::optional<double> sqnr() const;
  std::optional<double> agreement() const;

  bool is_empty() const { return std::ranges::all_of(groups_, &Energy::is_empty); }
  bool is_poor(double min_sqnr) const;

  // "31.4 dB", "exact" or "98.2% equal"
  std::string text() const;

 private:
  std::vector<Energy> groups_{1};
  bool counts_matches_ = false;
};

enum class Blame { kNone, kQuantisation, kEngine, kSource, kUnknown };
std::string_view name_of(Blame blame);

struct LayerReport {
  std::string name;
  std::string type;
  std::string widths;
  TensorSpec output;
  std::vector<size_t> inputs;  // the layers that it reads
  bool judged;                 // if not, it rounds values that cannot be seen, so the engine cannot be checked
  Accuracy accumulated = {};   // against the float model
  Accuracy own = {};           // against the float layer, given the inputs that the engine had
  double gain = 1;             // of its output over the float layer's, by least squares
  double clipped = 0;          // the share of its values that are out of range
  std::string cause = {};      // of most of its own error: rounding, clipping, weights, operands or arithmetic
  std::string advice = {};     // what would lessen that
  std::string fault = {};      // what quantisation cannot explain
  Blame blame = Blame::kNone;
};

// Of an output, or of one of its parts. An output that has parts gives the figures of the worst.
struct OutputReport {
  TensorSpec spec;
  std::optional<size_t> layer;
  Accuracy accuracy = {};
  Accuracy rewritten = {};  // the float model after the compiler's passes, against it before
  // Where the host only approximates the device, by running a QDQ graph: the graph against the float model, and the
  // device against the graph.
  std::optional<Accuracy> graph = {};
  std::optional<Accuracy> engine = {};
  std::optional<Accuracy> one_step = {};  // of a stream, where each step starts from the float model's state
  std::string remark = {};                // on how it is evaluated
  bool is_compared = true;                // a random output is not
  std::vector<OutputReport> parts = {};

  std::string text() const { return is_compared ? accuracy.text() : "not compared"; }
};

struct Verdict {
  Blame blame = Blame::kNone;
  std::optional<size_t> layer = {};  // the first that goes wrong
  std::string headline = {};
  std::vector<std::string> details = {};
};

struct Report {
  std::string model;
  std::string package;
  std::string engine;
  std::string device;
  std::string soc;
  std::string method;
  size_t samples;
  bool same_source;
  double min_sqnr;
  std::vector<LayerReport> layers = {};
  std::vector<OutputReport> outputs = {};
  Verdict verdict = {};
};

// Fills in the verdict, and each layer's blame.
void reach_verdict(Report& report);

}  // namespace hexane::compare
