#pragma once

#include "app/report.h"
#include "cli/terminal.h"

namespace hexane::cli {

inline void print_json(const Json& json) {
  print_text(json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n');
}

}  // namespace hexane::cli
