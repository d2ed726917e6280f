#!/usr/bin/env bash
# Builds examples/own_networks outside the checkout, and examples/own_trainer too unless Halftone is fetched. Each
# network must resume to the same weights.
#
#   as_a_user.sh installed BUILD       against that build, installed and then moved
#   as_a_user.sh archive FILE          against a CPack archive
#   as_a_user.sh fetched [OPTION...]   with FetchContent from this checkout's last commit, which takes minutes
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -r -f "$work"' EXIT
prefix="$work/the prefix"
options=("-DCMAKE_PREFIX_PATH=$prefix")

case ${1:-} in
  installed)
    cmake --install "$2" --prefix "$work/elsewhere" >/dev/null
    mv "$work/elsewhere" "$prefix"
    ;;
  archive) mkdir "$prefix" && tar --extract --file "$2" --directory "$prefix" --strip-components 1 ;;
  fetched) options=("-DHALFTONE_URL=file://$root" "-DHALFTONE_COMMIT=$(git -C "$root" rev-parse HEAD)" "${@:2}") ;;
  *) echo "usage: as_a_user.sh installed BUILD | archive FILE | fetched [OPTION...]" >&2 && exit 2 ;;
esac
[[ $1 == fetched ]] || "$prefix/bin/halftone" doctor

cp "$root"/examples/own_networks/* "$work"
cmake -S "$work" -B "$work/build" -G Ninja "${options[@]}"
command=$(ninja -C "$work/build" -t commands CMakeFiles/own_networks.dir/main.cpp.o | tail -n 1)
if grep -E -e ' -([DOWfm]|pthread)' <<<"$command"; then
  echo "Halftone has added flags to the user's compiler" >&2
  exit 1
fi
cmake --build "$work/build"

cd "$work"
for network in unet mobilenet_v2; do
  # On the CPU, which adds in the same order every time.
  train() { CUDA_VISIBLE_DEVICES='' build/own_networks "$network" "$network.$1" "$2" 4 32; }
  train whole 2
  train resumed 1
  cp "$network.resumed" "$network.first"
  train resumed 2
  cmp "$network.whole" "$network.resumed"
  if cmp --silent "$network.whole" "$network.first"; then exit 1; fi
done

[[ $1 != fetched ]] || exit 0
cp -r "$root/examples/own_trainer" trainer
cmake -S trainer -B trainer/build -G Ninja "${options[@]}"
cmake --build trainer/build
own=(trainer/build/own_trainer train --device cpu)
recipe=(my_net --data synthetic --image-size 4 --steps 4)
"${own[@]}" "${recipe[@]}" --out whole
"${own[@]}" "${recipe[@]}" --out parts --stop-after 2
"${own[@]}" --resume parts
cmp whole/model.safetensors parts/model.safetensors
