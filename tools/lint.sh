#!/usr/bin/env bash
# Runs every linter. It needs the release build, for its generated headers and compile commands.
set -uo pipefail
cd "$(dirname "$0")/.."

# Go on after a failure, so that one run shows every finding.
status=0
trap 'status=1' ERR

files() { git ls-files --cached --others --exclude-standard -- "$@"; }
on_all_cores() { xargs -r -P "$(nproc)" -I{} "$@"; }

.venv/bin/ruff check
.venv/bin/ruff format --check
.venv/bin/mypy

files '*.c' '*.cc' '*.h' '*.hpp' | xargs clang-format-22 --dry-run --Werror

hexagon=('dsp/hvx/*.cc' 'dsp/skel/*.cc' 'sim/guest/*.cc' 'tests/sim/skels/*.cc')
files "${hexagon[@]}" | on_all_cores clang-tidy-22 --quiet {} -- \
  --target=hexagon-unknown-none-elf -std=c++20 -ffreestanding -fno-exceptions -mv68 -mhvx -mhvx-length=128b -I.

# Precompiled headers do not speed clang-tidy up, and without them it finds missing includes.
mkdir -p build/lint
sed -E 's/ -Xclang -include(-pch)? -Xclang [^ ]+//g' build/compile_commands.json >build/lint/compile_commands.json
files '*.c' '*.cc' "${hexagon[@]/#/:!}" |
  on_all_cores clang-tidy-22 --quiet -p build/lint {}

# The build uses clang, but g++ must take the product too.
mapfile -t system_includes < <(grep -oP -- '-isystem \K\S+' build/compile_commands.json | sort -u)
gcc=(g++ -std=c++20 -w -I. -Iinclude "${system_includes[@]/#/-isystem}" '-DHEXANE_VERSION=""')
for folder in sim runtime compiler cli; do echo "#include \"$folder/pch.h\"" >"build/lint/$folder.h"; done
printf '%s\n' build/lint/*.h | on_all_cores "${gcc[@]}" {}
for folder in sim runtime compiler cli; do
  files "$folder/*.cc" "${hexagon[@]/#/:!}" | on_all_cores "${gcc[@]}" -fsyntax-only -include "build/lint/$folder.h" {}
done
files 'dsp/*.cc' "${hexagon[@]/#/:!}" | on_all_cores "${gcc[@]}" -fsyntax-only {}
exit $status
