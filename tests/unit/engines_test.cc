// What the registry says of each engine, on the packages of the first release.
#include <gtest/gtest.h>

#include "runtime/engines/registry.h"
#include "runtime/session/fit.h"
#include "runtime/session/session.h"

namespace hexane {
namespace {

Package released(const std::string& name) { return Package(Path(HEXANE_RELEASED) / "6fad6e0" / (name + ".hxn")); }

const index::PartitionT& first_partition(const Package& package) {
  return *package.index().targets[0]->plans[0]->partitions[0];
}

TEST(Engines, DescribeTheirTargets) {
  const auto details_of = [](const Package& package) {
    return engine_of(*package.index().targets[0]).details(*package.index().targets[0]);
  };
  const TargetDetails details = details_of(released("qnn-language"));
  EXPECT_EQ(details.summary, "QAIRT 2.51.0, 3 graphs, 1 shard");
  EXPECT_EQ(join(details.fields, " ", [](const auto& field) { return field.first; }),
            "soc_model qairt_version needs_fp16 shares_weights graphs shards");
  EXPECT_EQ(std::get<int64_t>(details.fields[0].second), 39);
  EXPECT_TRUE(details_of(released("hvx-8a8w")).fields.empty());
}

TEST(Engines, ShowTheirValuesOrGiveAGraphThatComputesThem) {
  for (const char* name : {"cpu", "hvx-8a8w", "qnn-8a8w"}) {
    const Package package = released(name);
    const index::PartitionT& partition = first_partition(package);
    const Engine& engine = engine_of(partition);
    EXPECT_EQ(&engine, &engine_of(*package.index().targets[0]));
    EXPECT_NE(engine.can_show(*partition.values[partition.outputs[0]]), !engine.onnx_graph(package, partition).empty());
  }
}

TEST(Engines, OneFromALaterReleaseFitsNoChip) {
  index::IndexT index;
  append(index.targets).engine = "hmx";
  const Fit fit = best_fit(index, {.name = "test", .arch = 81});
  EXPECT_EQ(fit.target, nullptr);
  EXPECT_NE(fit.remark.find("with an engine that this Hexane lacks"), std::string::npos);
}

TEST(Engines, AnObservedRunShowsOnlyWhatIsWantedAndGivesTheSameOutputs) {
  Session session(released("hvx-8a8w"), DeviceOptions{"host", "", ""});
  const TensorSpec spec = spec_of(*session.package().index().methods[0]->inputs[0]);
  std::vector inputs{Tensor(spec.type, spec.shape)};
  std::ranges::fill(inputs[0].values<float>(), 0.5F);
  const uint32_t wanted = first_partition(session.package()).nodes[0]->outputs[0];
  std::vector<uint32_t> shown;
  const Observer observer{[&](const auto&, uint32_t id, const Tensor&) { shown.push_back(id); },
                          [&](const auto&, uint32_t id) { return id == wanted; }};
  EXPECT_EQ(as_text(session.run(0, inputs, nullptr, nullptr, &observer)[0].bytes()),
            as_text(session.run(0, inputs)[0].bytes()));
  EXPECT_EQ(shown, std::vector{wanted});
  Profile profile;
  EXPECT_THROW(session.run(0, inputs, &profile, nullptr, &observer), Error);
}

TEST(Engines, AnOutputWithGainsIsCheckedForClippingBeforeThem) {
  const Package source = released("hvx-8a8w");
  PackageWriter writer;
  writer.index() = source.index();
  writer.index().blobs.clear();
  for (uint32_t blob = 0; blob < source.index().blobs.size(); ++blob) writer.add_blob(source.read_blob(blob));
  // One part is the whole of the logits, and has their name.
  index::OutputPartT& part = append(writer.index().targets[0]->plans[0]->output_parts);
  part.value = std::make_unique<index::ValueT>();
  record_spec(spec_of(*source.index().methods[0]->outputs[1]), *part.value);
  part.value->gains = {2};
  part.output = 1;
  part.strides = {0, 1};

  Session session(Package(writer.files()), DeviceOptions{"host", "", ""});
  std::vector inputs{Tensor(DataType::kFloat32, {1, 3, 20, 20})};
  std::ranges::fill(inputs[0].values<float>(), -100.0F);
  std::vector<Warning> warnings;
  const std::vector<Tensor> outputs = session.run(0, inputs, nullptr, &warnings);
  EXPECT_NEAR(std::ranges::max(outputs[1].values<float>()), 2 * 6.51, 0.01);
  ASSERT_EQ(join(warnings, " ", &Warning::tensor), "x logits");
  EXPECT_EQ(warnings[1].kind, Warning::Kind::kClipped);
}

}  // namespace
}  // namespace hexane
