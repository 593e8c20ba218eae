// Reports which SoCs other tools' files were compiled for, without needing Qualcomm's libraries.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// Code for an NPU. What its file does not say is left empty.
struct Artefact {
  std::string kind;         // pte, onnx, skel or hxn
  std::string member = {};  // of an archive
  std::string engine = "qnn";
  std::vector<std::string> methods = {};
  std::string soc = {};
  std::optional<int> soc_model = {};
  std::optional<int> arch = {};
  std::optional<int> vtcm_mb = {};
  std::string sdk_version = {};
  uint64_t binary_bytes = 0;
  uint64_t spill_fill_bytes = 0;
  std::vector<std::string> cpu_nodes = {};
};

struct Foreign {
  std::string format;  // one of those kinds, or apk for any zip file
  std::vector<Artefact> artefacts;
  std::set<std::string> libraries = {};  // the names of an archive's shared libraries
};

// None for a file of any other format, and for a Hexane package outside an archive.
std::optional<Foreign> survey(Bytes file);

// Both give none for a file of another format. An ExecuTorch program has an artefact for each SoC.
std::optional<std::vector<Artefact>> survey_pte(Bytes file);
std::optional<Artefact> survey_context_model(Bytes file);

}  // namespace hexane
