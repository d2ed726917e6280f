#!/usr/bin/env bash
# Installs ONNX's checker and ONNX Runtime from PyPI into .cache/onnx, for the tests of exported files.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/install_dependencies.sh python3-venv
[[ -x .cache/onnx/bin/pip ]] || python3 -m venv .cache/onnx
.cache/onnx/bin/pip install --quiet --disable-pip-version-check onnx==1.24.0 onnxruntime==1.32.0
