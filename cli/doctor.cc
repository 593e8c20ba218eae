#include "app/files/log_file.h"
#include "cli/commands.h"
#include "device/log_reader.h"
#include "device/toolchain.h"
#include "runtime/base/log.h"

namespace hexane::cli {

void doctor(const DoctorArguments& arguments, bool json) {
  if (!arguments.log.empty() && !arguments.package.empty())
    fail(Code::kUsage, "give a package to check or a log to explain, not both");
  device::Findings findings;
  if (arguments.log.empty()) {
    findings = device::check_toolchain();
    std::ranges::move(device::examine_device(arguments.package, arguments.device), std::back_inserter(findings));
  } else {
    within(arguments.log.string(), [&] {
      read_log(arguments.log == "-" ? "/dev/stdin" : arguments.log,
               [&](std::string_view member, std::string_view text) {
                 if (!member.empty()) log::note("reading {} in {}", member, arguments.log.string());
                 findings = device::explain_log(text);
               });
    });
  }

  Json list = Json::array();
  for (const device::Finding& finding : findings) {
    list.push_back({{"severity", name_of(finding.severity)}, {"cause", finding.cause}, {"remedy", finding.remedy}});
    if (!json) print_text(to_text(finding) + '\n');
  }
  if (json) print_json({{"findings", list}});
  if (const std::optional<Code> code = outcome_of(findings); code && arguments.log.empty())
    fail(*code, "{}",
         std::ranges::find(findings, device::Finding::Severity::kError, &device::Finding::severity)->cause);
}

}  // namespace hexane::cli
