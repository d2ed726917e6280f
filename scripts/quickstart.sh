#!/usr/bin/env bash
# Installs the dependencies, builds the program and trains resnet8 on Fashion-MNIST, on the GPU if there is one.
# Arguments go to `halftone train`.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

"$root/scripts/install_dependencies.sh" >&2
# Standard output is left to the program, for --json.
(cd "$root" && cmake --preset release && cmake --build --preset release --target halftone_cli) >&2
data=$("$root/scripts/get_fashion_mnist.sh")
exec "$root/build/release/halftone" train resnet8 --data "$data" "$@"
