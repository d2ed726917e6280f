#!/usr/bin/env bash
# Exports every built-in model, and prints the relative error of ONNX Runtime's outputs at two batch and image sizes.
# The files take 4 GB of temporary space. Build the preset release first.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/install_onnx_runtime.sh
HALFTONE_ONNX_FILES=$(mktemp -d)
export HALFTONE_ONNX_FILES
trap 'rm -r "$HALFTONE_ONNX_FILES"' EXIT
build/release/tests/halftone_tests "[onnx-models],[onnx-networks]"
.cache/onnx/bin/python -B tests/cli/onnx_files.py "$HALFTONE_ONNX_FILES"
