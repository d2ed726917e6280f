#!/usr/bin/env bash
# Runs what needs a GPU, and prints a line for each job. Logs and results go to the folder OUT.
#
#   check_gpu.sh OUT STAGE...
#
#   tests      the test suite, on one rank
#   endurance  tensors past 2^31 elements, which take 60 GB, and 20,000 steps in which no memory may grow
#   ranks      its jobs of several NCCL ranks, which share the card, and memcheck of some
#   portable   the convolution, depthwise, LSTM and attention routes as sm_75 and sm_80 code (build the presets ptx75 and ptx80 first)
#   sanitize   compute-sanitizer's memcheck and racecheck
#   bench      the main rows of docs/performance.md, into OUT/bench.jsonl, and the profiles that
#              project_scaling.py reads, into OUT/ranks.jsonl
#   fp8        FP8's accuracy beside FP16's on the folders $CIFAR and $CAMVID, into OUT/fp8.jsonl, and that of $BACKBONE
#              on the class folders $IMAGENET
#   own        examples/own_networks, as the program $OWN_NETWORKS or this build's, trained, resumed and timed
#   families   the two networks of benchmarks/other_families, timed and profiled, and PyTorch's times for them
#   accuracy   the CIFAR-10 recipes at every level on the folder $CIFAR, into OUT/accuracy.jsonl and OUT/compare.jsonl
#   camvid     the segmenters at O0 and O2 on the folder $CAMVID, and deeplabv3 from the ResNet-50 in the file
#              $BACKBONE, into OUT/camvid.jsonl
#   zoo        deeplabv3plus from $BACKBONE and segformer_b0 from scratch on $CAMVID, into OUT/zoo.jsonl, and PyTorch's
#              SegFormer, with two seeds each
#   inference  resnet50's inference, into OUT/inference.jsonl, and torch.compile's
#   sync_bn    100 steps of each on two ranks with SyncBN, whose losses and scales go to OUT/sync_bn-MODEL.jsonl
#   loader     deeplabv3's epochs on PNG files made from $CAMVID and on synthetic data, into OUT/loader-DATA.jsonl
#   photos     resnet50 under the ImageNet recipe on the folder $PHOTOS (from benchmarks/torch_photos.py), with nvJPEG on
#              4 cores and without it on all, into OUT/photos-DECODER.jsonl, and the accuracy of $BACKBONE on the class
#              folders $IMAGENET through each decoder
#   lstm       the LSTM's benchmarks with the time of every route, and its error and times beside cuDNN's
#   attention  attention's times beside PyTorch's
#   matching   the matching network at O0, O1 and O2 with three seeds on the folder $OMNIGLOT, into OUT/matching.jsonl,
#              and its other forms into OUT/matching_forms.jsonl
#   detection  the detectors' benchmarks, and the two X-152 models at each level and on four images of the folder
#              $PENN_FUDAN, into OUT/detection.jsonl
#   penn_fudan mask_rcnn on that folder from the ResNet-50 in the file $BACKBONE, at O0 (TF32) and O2 with three seeds,
#              into OUT/penn_fudan.jsonl, and torchvision's once. $EPOCHS is 12 unless it is set
#   speedrun   that recipe with 20 seeds on the folder $CIFAR, into OUT/speedrun.jsonl, and the whole process's time
#
# Run one stage at a time: jobs that wait for the card many times get on slowly among too many others. On 16 cores,
# `tests` takes up to 8 minutes, the last half of them in one job.
# $BUILDS is the folder that holds the presets' builds (default: build).
set -uo pipefail
out=$(realpath -m "${1:?usage: check_gpu.sh OUT STAGE...}")
shift
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
builds=${BUILDS:-build}
program=$builds/release/halftone
tests=("$builds/release/tests/halftone_tests" --device cuda)
folders=(core fusion ops layers optim amp distributed models data threads train export)
# Some tests run out of memory on purpose, which is an API error.
sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no --kernel-name kns=halftone)
mkdir -p "$out"
rm -f "$out/failed"

# job NAME COMMAND...
job() {
  local name=$1 verdict=passed
  shift
  "$@" >"$out/$name.log" 2>&1 || { verdict=FAILED && echo "$name" >>"$out/failed"; }
  echo "$verdict: $name (at $SECONDS s)"
}

# Appends the results that a command prints to a file.
record() {
  local file=$1
  shift
  "$program" "$@" --json >>"$out/$file"
}

# cli_tests PATTERN
cli_tests() {
  python3 -B tests/cli/main.py "$program" cuda -v -k "$1"
}

stage_tests() {
  for folder in "${folders[@]}"; do job "tests-$folder" "${tests[@]}" "[$folder]" & done
  for topic in commands explain resume few_shot speedrun own_models validation controls augment zoo fp8; do
    job "tests-$topic" cli_tests "${topic}_test" &
  done
  job tests-releases python3 -B tests/cli/main.py "$program" cuda -s tests/releases -k test_interface -k test_stopped_run &
  job tests-char_lm python3 -B tests/examples/char_lm_test.py "$builds/release/examples/char_lm" &
  job tests-custom_op "$builds/release/examples/custom_op" &
  # These spend their time on the host, asking cuDNN about many shapes.
  while read -r name; do job "$name" cli_tests "$name" & done < <(
    grep -ho '\btest_\w*' tests/cli/{segmentation,detection}_test.py | grep -v test_ranks_share
  )
  wait
}

stage_endurance() {
  job large "${tests[@]}" "[large]"
  job soak "$builds/release/benchmarks/soak"
}

# Ranks that wait for each other get on slowly beside other processes, so they have the card to themselves.
stage_ranks() {
  job ranks cli_tests ranks_test
  job ranks-machines cli_tests machines_test
  job ranks-detection cli_tests test_ranks_share
  job memcheck-ranks "$program" launch --nproc 2 "${sanitizer[@]}" "${tests[@]}" "[any-ranks]"
}

stage_portable() {
  for preset in ptx75 ptx80; do job "$preset" "$builds/$preset/tests/halftone_tests" --device cuda "[routes]" & done
  for preset in ptx75 ptx80; do job "$preset-lstm" "$builds/$preset/tests/halftone_tests" --device cuda "[lstm]" & done
  for preset in ptx75 ptx80; do
    job "$preset-attention" "$builds/$preset/tests/halftone_tests" --device cuda "[attention]" &
    job "$preset-depthwise" "$builds/$preset/tests/halftone_tests" --device cuda "[depthwise]" &
  done
  wait
}

# racecheck faults beside a library's kernels when it has a filter, and without one it reports hazards inside cuBLAS.
racecheck_beside_cublas() {
  local report status
  report=$(compute-sanitizer --tool racecheck --report-api-errors no --print-limit 0 "$@")
  status=$?
  echo "$report"
  [[ $status == 0 ]] && ! grep -qE 'access at .*halftone|Sanitizer Error' <<<"$report"
}

stage_sanitize() {
  for folder in "${folders[@]}"; do
    [[ $folder == ops ]] || job "memcheck-$folder" "${sanitizer[@]}" "${tests[@]}" "[$folder]~[routes]" &
  done
  # This one runs every op in every type.
  job memcheck-ops "${sanitizer[@]}" "${tests[@]}" "Ops give PyTorch's*" &
  job memcheck-confusion "${sanitizer[@]}" "$program" train densenet121_seg --data synthetic --crop 32 --batch-size 2 \
    --steps 1 --deterministic --out "$runs" &
  job memcheck-custom_op compute-sanitizer --error-exitcode 1 "$builds/release/examples/custom_op" &
  # The routes take longest, so they run in parts. The tests tagged [shared-memory] cover every kernel that uses it.
  local tag others=
  for tag in fp8 depthwise linear gpu; do
    job "memcheck-routes-$tag" "${sanitizer[@]}" "${tests[@]}" "[routes][${tag}]" &
    others+="~[${tag}]"
  done
  job memcheck-routes "${sanitizer[@]}" "${tests[@]}" "[routes]$others" &
  others=
  for tag in lstm moments attention linear; do
    job "racecheck-$tag" racecheck_beside_cublas "${tests[@]}" "[shared-memory][${tag}]" &
    others+="~[${tag}]"
  done
  job racecheck-routes "${sanitizer[@]}" --tool racecheck "${tests[@]}" "[shared-memory][routes]$others" &
  job racecheck "${sanitizer[@]}" --tool racecheck "${tests[@]}" "[shared-memory]~[routes]$others" &
  wait
}

stage_bench() {
  job bench record bench.jsonl bench
  job bench-fp8 record bench.jsonl bench small_cnn resnet18_cifar resnet50 deeplabv3 densenet121_seg faster_rcnn mask_rcnn \
    speedrun efficientnet_b0 convnext_tiny vit_small segformer_b0 --dtype fp8
  local variant
  for variant in conv=own conv=cudnn memory=lean dtype=bf16 amp=O1 amp=O0 deterministic; do
    job "bench-$variant" record bench.jsonl bench small_cnn resnet18_cifar resnet50 "--$variant"
  done
  job bench-buckets record ranks.jsonl bench resnet50 --nproc 1 --profile
  job bench-sync-bn record ranks.jsonl bench resnet50 --nproc 1 --sync-bn --profile
}

stage_fp8() {
  local dtype seed
  # train_seed NAME ARGUMENT...
  train_seed() {
    job "$1-$dtype-$seed" record fp8.jsonl train "${@:2}" --dtype "$dtype" --seed "$seed" --deterministic \
      --out "$runs/$1-$dtype-$seed"
  }
  for dtype in fp16 fp8; do
    for seed in {0..4}; do train_seed cifar resnet18_cifar --data "${CIFAR:?set CIFAR to the data folder}"; done
    for seed in {0..2}; do
      train_seed camvid deeplabv3 --data "${CAMVID:?set CAMVID to the data folder}"
      train_seed camvid-pretrained deeplabv3 --data "$CAMVID" --weights "${BACKBONE:?set BACKBONE to a ResNet-50}"
    done
  done
  for seed in {0..5}; do
    job "pretrained-$seed" "$builds/release/benchmarks/fp8_pretrained" "${IMAGENET:?set IMAGENET to class folders}" \
      "$BACKBONE" "$seed"
  done
}

stage_own() {
  local network
  for network in unet mobilenet_v2; do
    for steps in 50 100; do
      job "$network-$steps" "${OWN_NETWORKS:-$builds/release/examples/own_networks/own_networks}" "$network" \
        "$runs/$network" "$steps"
    done
  done
}

stage_families() {
  local network
  for network in language_model diffusion_unet; do
    job "$network" "$builds/release/benchmarks/other_families" "$network"
    job "$network-pytorch" python3 -B benchmarks/torch_baseline.py compile "$network"
  done
}

stage_accuracy() {
  local level seed
  # train MODEL LEVEL SEED
  train() {
    job "$1-$2-$3" record accuracy.jsonl train "$1" --amp "$2" --seed "$3" --data "$CIFAR" --out "$runs/$1-$2-$3"
  }
  # These have the card to themselves, so that their times can be compared with the benchmark.
  job compare record compare.jsonl compare small_cnn --data "${CIFAR:?set CIFAR to the data folder}" --out "$runs/compare"
  train resnet18_cifar O2 0
  for level in O0 O1 O3; do train resnet18_cifar "$level" 0 & done
  for level in O1 O2 O3; do
    for seed in {0..7}; do train small_cnn "$level" "$seed"; done &
  done
  for seed in {8..23}; do train small_cnn O2 "$seed"; done &
  job high_learning_rate "$builds/release/examples/high_learning_rate" "$CIFAR" &
  wait
}

stage_camvid() {
  local model level given=(--data "${CAMVID:?set CAMVID to the data folder}")
  job deeplabv3-pretrained record camvid.jsonl train deeplabv3 "${given[@]}" \
    --weights "${BACKBONE:?set BACKBONE to a ResNet-50}" --out "$runs/pretrained"
  for model in deeplabv3 densenet121_seg; do
    for level in O0 O2; do
      job "$model-$level" record camvid.jsonl train "$model" "${given[@]}" --amp "$level" --out "$runs/$model-$level"
    done
  done
}

stage_zoo() {
  local seed given=(--data "${CAMVID:?set CAMVID to the data folder}" --deterministic)
  for seed in 0 1; do
    job "deeplabv3plus-$seed" record zoo.jsonl train deeplabv3plus "${given[@]}" --seed "$seed" \
      --weights "${BACKBONE:?set BACKBONE to a ResNet-50}" --out "$runs/deeplabv3plus-$seed" &
    job "segformer_b0-$seed" record zoo.jsonl train segformer_b0 "${given[@]}" --seed "$seed" --out "$runs/segformer-$seed" &
    job "segformer_b0-pytorch-$seed" python3 -B benchmarks/torch_segformer_camvid.py "$CAMVID" --seeds "$seed" &
  done
  wait
}

stage_inference() {
  job inference record inference.jsonl bench resnet50 --inference --profile
  job inference-pytorch python3 -B benchmarks/torch_inference.py
}

# train_and_keep RECORDS NAME ARGUMENT...   keeps that file of the run as OUT/NAME.jsonl
train_and_keep() {
  job "$2" "$program" train "${@:3}" --out "$runs/$2"
  job "$2-records" cp "$runs/$2/$1" "$out/$2.jsonl"
}

stage_sync_bn() {
  local model
  for model in deeplabv3 densenet121_seg; do
    train_and_keep steps.jsonl "sync_bn-$model" "$model" --data "${CAMVID:?set CAMVID to the data folder}" --nproc 2 \
      --batch-size 4 --sync-bn --amp O1 --growth-interval 20 --steps 100
  done
}

stage_photos() {
  local decoder photos=$builds/release/benchmarks/photos
  job nvjpeg "${tests[@]}" "[nvjpeg]"
  for decoder in nvjpeg libjpeg; do (
    if [[ $decoder == nvjpeg ]]; then taskset --cpu-list --pid 0-3 "$BASHPID"; else export HALFTONE_NVJPEG=off; fi
    train_and_keep metrics.jsonl "photos-$decoder" resnet50 --recipe imagenet --epochs 2 \
      --data "${PHOTOS:?set PHOTOS to the data folder}"
    CUDA_DEVICE_MAX_CONNECTIONS=32 job "photos-$decoder-alone" "$photos" "$PHOTOS"
    job "photos-$decoder-accuracy" "$photos" "${IMAGENET:?set IMAGENET to class folders}" "${BACKBONE:?}"
  ); done
  job photos-synthetic record photos-synthetic.jsonl bench resnet50
}

stage_loader() {
  local frames=$runs/frames
  job frames python3 -B scripts/make_cityscapes_layout.py "${CAMVID:?set CAMVID to the data folder}" "$frames" --val 50
  train_and_keep metrics.jsonl loader-png deeplabv3 --data "$frames" --epochs 2
  train_and_keep metrics.jsonl loader-synthetic deeplabv3 --data synthetic --recipe cityscapes --epochs 2
}

stage_attention() {
  job attention python3 -B benchmarks/attention_beside_pytorch.py --probe "$builds/release/benchmarks/attention_probe"
}

stage_lstm() {
  local beside=(python3 -B benchmarks/lstm_beside_cudnn.py --probe "$builds/release/benchmarks/lstm_probe")
  export HALFTONE_SEARCH_LOG=$out/lstm_routes.tsv
  job lstm-bench record lstm.jsonl bench lstm_small lstm_medium lstm_large --profile
  job lstm-error "${beside[@]}" error
  job lstm-sweep "${beside[@]}" sweep
  unset HALFTONE_SEARCH_LOG
}

stage_matching() {
  local seed level
  # train_matching FILE NAME FLAG...
  train_matching() {
    job "$2" record "$1" train matching --data "${OMNIGLOT:?set OMNIGLOT to the data folder}" --out "$runs/$2" "${@:3}"
  }
  for seed in 0 1 2; do
    for level in O0 O1 O2; do train_matching matching.jsonl "matching-$level-$seed" --amp "$level" --seed "$seed" & done
    wait
  done
  train_matching matching_forms.jsonl matching-attention --attention-steps 5 &
  train_matching matching_forms.jsonl matching-5-shot --shots 5 &
  wait
}

stage_detection() {
  local level image split model
  job detection-bench record detection.jsonl bench roi_align faster_rcnn mask_rcnn --profile
  mkdir -p "$runs"/four/{train,val}/{images,masks}
  for image in "${PENN_FUDAN:?set PENN_FUDAN to the data folder}"/PNGImages/FudanPed0000[1-4].png; do
    for split in train val; do
      cp "$image" "$runs/four/$split/images"
      cp "$PENN_FUDAN/PedMasks/$(basename "$image" .png)_mask.png" "$runs/four/$split/masks"
    done
  done
  for model in mask_rcnn_x152 cascade_mask_rcnn_x152; do
    for level in O0 O1 O2 O3; do
      job "$model-$level" record detection.jsonl train "$model" --amp "$level" --data "$runs/four" --steps 4 \
        --overwrite --out "$runs/$model"
    done
    job "$model-overfit" record detection.jsonl train "$model" --data "$runs/four" --epochs 100 --overwrite \
      --out "$runs/$model"
  done
}

stage_penn_fudan() {
  local seed level
  local given=(--data "${PENN_FUDAN:?set PENN_FUDAN to the data folder}" --weights "${BACKBONE:?set BACKBONE to a ResNet-50}")
  given+=(--epochs "${EPOCHS:-12}")
  # Kernels are chosen by rule, because runs that share the card take minutes to time them for every bucket.
  for seed in 0 1 2; do
    for level in O2 O0; do
      job "penn_fudan-$level-$seed" record penn_fudan.jsonl train mask_rcnn "${given[@]}" --amp "$level" --tf32 \
        --deterministic --seed "$seed" --out "$runs/$level-$seed" &
    done
  done
  job penn_fudan-torchvision python3 -B benchmarks/torchvision_penn_fudan.py "${given[@]}"
  wait
}

stage_speedrun() {
  local seed TIMEFORMAT='%R s from start to exit'
  # shellcheck disable=SC2317 # Called by name.
  timed() { time "$@"; }
  # The first starts with an empty tuning cache.
  for seed in {0..19}; do
    HALFTONE_CACHE_DIR=$runs/cache job "speedrun-$seed" timed record speedrun.jsonl train speedrun --seed "$seed" \
      --data "${CIFAR:?set CIFAR to the data folder}" --out "$runs/$seed"
  done
}

for stage in "$@"; do
  [[ $(type -t "stage_$stage") == function ]] || { echo "check_gpu.sh: there is no stage $stage" >&2 && exit 2; }
  # Each stage has an empty folder for what it does not keep.
  runs=$(mktemp -d)
  "stage_$stage"
  rm -r "$runs"
done
[[ ! -e $out/failed ]]
