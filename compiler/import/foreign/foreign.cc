#include "compiler/import/foreign/foreign.h"

#include "compiler/import/binary.h"
#include "compiler/import/zip.h"
#include "runtime/base/error.h"
#include "runtime/package/header.h"
#include "runtime/package/package.h"

namespace hexane {
namespace {

bool is_skel(Bytes start) {
  const std::optional<Binary> binary = read_binary(start);
  return binary && binary->machine == Binary::Machine::kHexagon;
}

bool is_hxn(Bytes start) { return as_text(start).starts_with(as_text(PackageHeader::kMagic)); }

std::vector<Artefact> survey_package(Bytes file) {
  const Package package(file);
  std::vector<Artefact> artefacts;
  for (const auto& target : package.index().targets) {
    Artefact& artefact = artefacts.emplace_back(Artefact{"hxn", "", target->engine});
    for (const auto& method : package.index().methods) artefact.methods.push_back(method->name);
    artefact.soc = target->soc;
    artefact.arch = target->arch;
    artefact.vtcm_mb = target->vtcm_mb;
    artefact.sdk_version = target->qairt_version;
    artefact.spill_fill_bytes = target->spill_fill_bytes;
  }
  return artefacts;
}

std::optional<Foreign> survey_one(Bytes file) {
  if (is_skel(file))
    return Foreign{"skel",
                   {{.kind = "skel", .engine = "", .arch = read_binary(file)->arch, .binary_bytes = file.size()}}};
  if (std::optional<std::vector<Artefact>> found = survey_pte(file)) return Foreign{"pte", std::move(*found)};
  if (std::optional<Artefact> found = survey_context_model(file)) return Foreign{"onnx", {std::move(*found)}};
  return std::nullopt;
}

// Apps rename their assets, so a member is known by its first bytes. ONNX has no magic number, and is known by its
// name. An app store's archive holds the APKs of one app.
void survey_archive(Bytes file, const std::string& outer, Foreign& archive) {
  const auto is_inner = [&](std::string_view name) { return outer.empty() && lowercase(name).ends_with(".apk"); };
  const auto is_wanted = [&](std::string_view name, Bytes start) {
    if (name.ends_with(".so")) archive.libraries.emplace(name.substr(name.rfind('/') + 1));
    return is_skel(start) || is_hxn(start) || as_text(start).find("ET12") == 4 || lowercase(name).ends_with(".onnx") ||
           is_inner(name);
  };
  const auto add = [&](std::string_view name, Bytes contents) {
    if (is_inner(name)) return survey_archive(contents, formatted("{}/", name), archive);
    const Foreign found =
        is_hxn(contents) ? Foreign{"hxn", survey_package(contents)} : survey_one(contents).value_or(Foreign());
    for (const Artefact& artefact : found.artefacts)
      archive.artefacts.emplace_back(artefact).member = outer + std::string(name);
  };
  if (!read_zip(file, is_wanted, add)) fail("the archive is damaged or truncated");
}

}  // namespace

std::optional<Foreign> survey(Bytes file) {
  if (is_hxn(file)) return std::nullopt;
  if (!as_text(file).starts_with("PK")) return survey_one(file);
  Foreign archive{"apk", {}};
  survey_archive(file, "", archive);
  return archive;
}

}  // namespace hexane
