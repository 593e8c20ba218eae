// The op table, the printer, the verifier and the list of passes.
#include <gtest/gtest.h>

#include "compiler/ir/builder.h"
#include "compiler/ir/unsupported.h"
#include "compiler/transforms/passes.h"

namespace hexane {
namespace {

class Ir : public testing::Test {
 protected:
  ValueId input(const std::string& name, Shape shape) {
    return graph_.inputs.emplace_back(graph_.add_value({{name, DataType::kFloat32, std::move(shape)}}));
  }

  // Softmax(2 x)
  void add_two_nodes() {
    graph_.outputs = {build_.add(Op::kSoftmax, {build_.scale(input("x", {2, 3}), 2)}, {{"axis", int64_t{1}}})};
  }

  std::string fault() const try {
    verify(graph_);
    return "";
  } catch (const Error& error) {
    return error.what();
  }

  Graph graph_;
  Names node_names_;
  Builder build_{graph_, "n", node_names_};
};

TEST_F(Ir, RowsGiveShapesTypesAndMacs) {
  const ValueId x = input("x", {5, 1, 2, 3});
  const ValueId product = build_.matmul(x, input("y", {7, 3, 4}));
  EXPECT_EQ(build_.shape(product), (Shape{5, 7, 2, 4}));
  EXPECT_EQ(graph_.macs(graph_.nodes.back()), 5 * 7 * 2 * 4 * 3);
  EXPECT_EQ(build_.shape(build_.reduce(Op::kReduceSum, x, {0, 3})), (Shape{1, 1, 2, 1}));
  EXPECT_EQ(build_.shape(build_.slice(build_.pad(x, 3, 1, 2), 0, 1, 3)), (Shape{3, 1, 2, 6}));
  EXPECT_EQ(build_.shape(build_.concat({x, build_.gather(x, 2, {1, 1, 0})}, 2)), (Shape{5, 1, 5, 3}));
  const ValueId flags = build_.add(Op::kLess, {x, build_.scalar(0)});
  EXPECT_EQ(graph_.values[flags].type, DataType::kBool);
  EXPECT_THROW(build_.add(Op::kMul, {x, product}), Error);
}

TEST_F(Ir, PrintsEachValueAndNode) {
  add_two_nodes();
  graph_.values[graph_.inputs[0]].encoding = {.scales = {0.5F}, .zero_point = 3};
  EXPECT_EQ(to_string(graph_),
            "hexane graph forward\n"
            "input %x: float32[2,3] {u8, scale 0.5, zero 3}\n"
            "constant %n/constant: float32[] = [2]\n"
            "%n/Mul: float32[2,3] = Mul(%x, %n/constant)  # n/Mul\n"
            "%n/Softmax: float32[2,3] = Softmax(%n/Mul) axis=1  # n/Softmax\n"
            "output %n/Softmax\n");
}

TEST_F(Ir, VerifierNamesEachFault) {
  add_two_nodes();
  EXPECT_EQ(fault(), "");
  const Graph sound = graph_;
  const auto expect = [&](const std::string& message) {
    EXPECT_NE(fault().find(message), std::string::npos) << fault();
    graph_ = sound;
  };
  std::swap(graph_.nodes[0], graph_.nodes[1]);
  expect("node 'n/Softmax' (Softmax): 'n/Mul' is read before it is defined");
  graph_.nodes[1].outputs = graph_.nodes[0].outputs;
  expect("'n/Mul' is defined twice");
  graph_.values[graph_.outputs[0]].name = "x";
  expect("two values are named 'x'");
  graph_.nodes[1].name = "n/Mul";
  expect("another node has the same name");
  graph_.nodes[1].attributes["axes"] = int64_t{1};
  expect("its op has no attribute 'axes'");
  graph_.values[graph_.outputs[0]].shape = {3, 2};
  expect("its output is 3x2, but its inputs give 2x3");
}

TEST_F(Ir, DecomposesOnlyTheOpsPicked) {
  graph_.outputs = {build_.add(Op::kLogSoftmax, {input("x", {2, 3})})};
  std::vector<std::string> passes;
  const auto observer = [&](std::string_view pass, const Graph&) { passes.emplace_back(pass); };
  EXPECT_TRUE(transform(graph_, [](Op) { return false; }, observer).keep_16_bits.empty());
  EXPECT_EQ(graph_.nodes.size(), 1);
  EXPECT_EQ(std::ranges::count(passes, "decompose"), 1);

  const QuantHints hints = transform(graph_, [](Op op) { return op == Op::kLogSoftmax; });
  EXPECT_EQ(std::ranges::count(graph_.nodes, Op::kLogSoftmax, &Node::op), 0);
  const Node& last = graph_.nodes.back();
  EXPECT_FALSE(hints.keep_16_bits.contains(last.outputs[0]));
  EXPECT_TRUE(hints.keep_16_bits.contains(last.inputs[1]));
  EXPECT_FLOAT_EQ(hints.minimum_ranges.at(last.inputs[1]).high, std::log(3.0F));
}

TEST(Unsupported, KeepsItsTypeAsItGainsContext) {
  try {
    within("node 'a'", [] { refuse("it has {} axes", 9); });
    FAIL();
  } catch (const Unsupported& refusal) {
    EXPECT_STREQ(refusal.what(), "node 'a': it has 9 axes");
  }
}

}  // namespace
}  // namespace hexane
