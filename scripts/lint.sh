#!/usr/bin/env bash
# Checks formatting, includes, Python and shell scripts, then runs clang-tidy, which takes minutes.
# Arguments limit clang-tidy to those .cpp files, named from the root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The versions are fixed because each release formats or warns differently. clang-tidy 14 cannot parse all of C++20.
scripts/install_dependencies.sh clang-format-14 clang-tidy-22 git python3-venv shellcheck
[[ -x .cache/venv/bin/pip ]] || python3 -m venv .cache/venv
.cache/venv/bin/pip install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0

project_files() {
  git ls-files -z --cached --others --exclude-standard -- "$@"
}

project_files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format-14 --dry-run --Werror
.cache/venv/bin/python scripts/check_includes.py
.cache/venv/bin/ruff check
.cache/venv/bin/ruff format --check
.cache/venv/bin/mypy
project_files '*.sh' .ci/run | xargs -0 shellcheck

# Files that only the CUDA build compiles take their flags from the release preset, and all others from cpu.
cmake --preset release --log-level=WARNING >/dev/null
cmake --preset cpu --log-level=WARNING >/dev/null
tidy() {
  local preset
  for preset in cpu release; do
    if grep -qF "\"$PWD/$1\"" "build/$preset/compile_commands.json"; then
      # GCC's omp.h stands in for clang's, whose package conflicts with every other version of itself. It has one
      # attribute that clang does not know, and GCC 12's std::stable_sort calls a function that it marks deprecated.
      # Catch2 names its tests with __COUNTER__, which clang takes for an extension.
      clang-tidy-22 --quiet -p "build/$preset" --extra-arg=-fno-caret-diagnostics \
        --extra-arg=-Wno-deprecated-declarations --extra-arg=-Wno-c2y-extensions \
        --extra-arg="-idirafter$(g++ -print-file-name=include)" --extra-arg='-D__malloc__(deallocator)=' "$1"
      return
    fi
  done
  echo "clang-tidy skips $1: no build on this machine compiles it" >&2
}
export -f tidy
(($# > 0)) || set -- '*.cpp'
# shellcheck disable=SC2016
project_files "$@" | xargs -0 -n 1 -P "$(nproc)" bash -c 'tidy "$1"' tidy
