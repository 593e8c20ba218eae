// --dump-graphs: the graph as text after each step, in files named like 03-fuse_patterns.forward.txt.
#pragma once

#include "compiler/ir/printer.h"
#include "runtime/base/output.h"

namespace hexane {

class GraphDump {
 public:
  // With no folder, it does nothing.
  explicit GraphDump(Path folder) : folder_(std::move(folder)) {}

  void operator()(std::string_view step, const Graph& graph) {
    if (folder_.empty()) return;
    std::filesystem::create_directories(folder_);
    const std::string text = to_string(graph);
    write_output(folder_ / formatted("{:02}-{}.{}.txt", counts_[graph.name]++, step, graph.name),
                 {"a graph's text", kGraphSignature}, std::array{bytes_of(text)});
  }

 private:
  Path folder_;
  std::map<std::string, int> counts_;  // by method
};

}  // namespace hexane
