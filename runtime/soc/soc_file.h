#pragma once

#include <string_view>
#include <vector>

#include "runtime/soc/soc.h"

namespace hexane {

// The text of socs.toml.
std::string_view built_in_soc_file();

// Adds a TOML file's rows. A row that has an existing row's name changes just the keys that it gives.
void merge_soc_file(std::string_view text, std::vector<Soc>& rows);

}  // namespace hexane
