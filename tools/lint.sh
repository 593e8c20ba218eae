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
files '*.c' '*.cc' "${hexagon[@]/#/:!}" |
  on_all_cores clang-tidy-22 --quiet -p build --extra-arg=-Wno-unknown-warning-option \
    --extra-arg=-Wno-deprecated-declarations {}
exit $status
