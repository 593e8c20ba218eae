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
.venv/bin/mypy &  # it uses one core

files '*.c' '*.cc' '*.h' '*.hpp' | xargs clang-format-22 --dry-run --Werror

hexagon=('bench/*.cc' 'dsp/hvx/*.cc' 'dsp/skel/*.cc' 'sim/guest/*.cc' 'tests/sim/skels/*.cc')
files "${hexagon[@]}" | on_all_cores clang-tidy-22 --quiet {} -- \
  --target=hexagon-unknown-none-elf -std=c++20 -ffreestanding -fno-exceptions -mv68 -mhvx -mhvx-length=128b -I.

files '*_windows.cc' 'tests/platforms/*.cc' | on_all_cores clang-tidy-22 --quiet {} -- \
  --target=x86_64-w64-mingw32 -std=c++20 -I. -isystem build/windows-x86_64/generated

# The host's sources are read a target at a time, since most of the time goes on the headers that they share.
.venv/bin/python tools/lint_units.py build | on_all_cores clang-tidy-22 --quiet -p build/lint --checks=-bugprone-suspicious-include {}
wait $!
exit $status
