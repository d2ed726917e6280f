#!/usr/bin/env bash
# Checks formatting, includes, Python and shell scripts, then runs clang-tidy.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The versions are fixed because each release formats or warns differently. clang-tidy 14 cannot parse all of C++20.
scripts/install_dependencies.sh clang-format-14 clang-tidy-22 git libomp-22-dev python3-venv shellcheck
[[ -x .cache/venv/bin/pip ]] || python3 -m venv .cache/venv
.cache/venv/bin/pip install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0

# A release's examples stay as they were released.
project_files() {
  git ls-files -z --cached --others --exclude-standard -- "$@" ':!tests/releases/*/examples/*'
}

project_files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format-14 --dry-run --Werror
.cache/venv/bin/python scripts/check_includes.py
.cache/venv/bin/ruff check
.cache/venv/bin/ruff format --check
.cache/venv/bin/mypy
project_files '*.sh' .ci/run | xargs -0 shellcheck

# clang-tidy takes the sources in the batches that the build does, which saves parsing the same headers for each.
cmake --preset release --log-level=WARNING >/dev/null
batches() {
  python3 -c 'import json, sys
for entry in json.load(sys.stdin):
    if not entry["file"].endswith((".cu", ".pb.cc")):
        print(entry["file"], end="\0")' <build/release/compile_commands.json
}
# GCC 12's std::stable_sort calls a function that it marks deprecated. Catch2 names its tests with __COUNTER__, which
# clang takes for an extension.
batches | xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 --quiet -p build/release --extra-arg=-fno-caret-diagnostics \
  --extra-arg=-Wno-deprecated-declarations --extra-arg=-Wno-c2y-extensions --extra-arg=-Wno-unknown-warning-option
# A build with CUDA leaves this one out.
clang-tidy-22 --quiet core/device/no_gpu.cpp -- -std=c++20 -I. -Iinclude
