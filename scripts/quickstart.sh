#!/usr/bin/env bash
# Installs the dependencies, builds the program and trains resnet8 on Fashion-MNIST, on the GPU if there is one.
# Arguments go to `halftone train`. FASHION_MNIST_URL names a mirror of the set.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
program=$root/build/release/halftone

"$root/scripts/install_dependencies.sh" >&2
# Standard output is left to the program, for --json.
(cd "$root" && cmake --preset release && cmake --build --preset release --target halftone_cli) >&2
data=/usr/share/datasets/fashion-mnist
if [[ -n ${FASHION_MNIST_URL:-} ]] || ! { "$root/scripts/install_dependencies.sh" dataset-fashion-mnist >&2 && [[ -d $data ]]; }; then
  data=$("$program" data download fashion-mnist --out "$root/.cache/fashion-mnist" \
    ${FASHION_MNIST_URL:+--mirror "$FASHION_MNIST_URL"})
fi
exec "$program" train resnet8 --data "$data" "$@"
