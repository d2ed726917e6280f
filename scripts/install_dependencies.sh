#!/usr/bin/env bash
# Installs what Halftone builds with, on Debian 12 or Ubuntu 24.04, and any packages given as arguments.
# It leaves alone what is already there, and never installs CUDA.
set -euo pipefail

packages=(
  build-essential ca-certificates catch2 cmake libarchive-dev libcli11-dev libcurl4-openssl-dev libdlpack-dev
  libeigen3-dev libexpat1-dev libfccp-dev libfmt-dev libjpeg-dev libonnx-dev libopenmpi-dev libpng-dev libprotobuf-dev
  libprotozero-dev libssl-dev libstb-dev libtiff-dev libwebp-dev libyaml-dev ninja-build nlohmann-json3-dev openmpi-bin
  protobuf-compiler python3 zlib1g-dev "$@"
)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_missing() {
  local package missing=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
    return 1
  fi
  echo "Installing ${missing[*]}" >&2
  # One unreachable source should not stop the packages that the others have.
  as_root apt-get update -qq || echo "apt-get update failed; trying the package lists that are here." >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120 install -y -qq \
    --no-install-recommends "${missing[@]}"
}

# These look where third_party/cuda.cmake does.
find_nvcc() {
  PATH="${CUDA_HOME:+$CUDA_HOME/bin:}${CUDA_PATH:+$CUDA_PATH/bin:}$PATH:/usr/local/cuda/bin" command -v nvcc
}

has_cudnn_9() {
  local folder
  for folder in "${CUDNN_ROOT:-/usr}/include" "$(dirname "$1")/../include" /usr/local/include /usr/include \
    /usr/include/*-linux-gnu; do
    [[ -f $folder/cudnn_graph.h ]] && return 0
  done
  return 1
}

report_unusable_gpu() {
  local nvcc
  [[ -e /dev/nvidiactl ]] || nvidia-smi --list-gpus >/dev/null 2>&1 || return 0
  if ! nvcc=$(find_nvcc); then
    echo "This machine has an NVIDIA GPU but no nvcc, so Halftone will be built for the CPU only." >&2
    echo "To use the GPU, install CUDA 12 or later and cuDNN 9, or set CUDA_HOME." >&2
  elif ! has_cudnn_9 "$nvcc"; then
    echo "This machine has an NVIDIA GPU but no cuDNN 9, so Halftone will be built for the CPU only." >&2
    echo "To use the GPU, install cuDNN 9 with its headers, or set CUDNN_ROOT." >&2
  fi
}

if command -v apt-get >/dev/null; then
  install_missing
else
  echo "There is no apt-get here, so nothing is installed. third_party/README.md lists what the build needs." >&2
fi
report_unusable_gpu
