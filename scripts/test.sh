#!/usr/bin/env bash
# Installs the dependencies, builds everything and runs the tests. Those that need a GPU are skipped without one.
# Arguments go to ctest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/install_dependencies.sh
scripts/install_onnx_runtime.sh || echo "ONNX Runtime is missing, so the tests of exported files will be skipped." >&2
cmake --preset release
cmake --build --preset release
ctest --preset release --no-tests=error --parallel "$(nproc)" "$@"
