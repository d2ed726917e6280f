#!/usr/bin/env python3
"""Compares Halftone's LSTM with PyTorch's, which is cuDNN's on a GPU. Prints Markdown. Needs torch and safetensors.

error   FP16 against FP64 over 1,000 steps. Fails if Halftone's error is the larger for any tensor.
sweep   Forward plus backward over hidden sizes and batches. Needs a GPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from copy import deepcopy
from itertools import product
from pathlib import Path

import torch
import torch_baseline
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

HIDDEN_SIZES = (32, 64, 128, 256, 512, 1024, 2048)
BATCHES = (1, 4, 16, 64, 256)
SWEPT_STEPS = 128


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: object) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def pytorchs_results(layer: nn.LSTM, given: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = deepcopy(layer).to(device, dtype)
    x = given["input"].to(device, dtype, copy=True).requires_grad_()
    output = layer(x)[0]
    output.backward(given["output_grad"].to(output))
    results = {"output": output, "input": x.grad} | {name: each.grad for name, each in layer.named_parameters()}
    return {name: each.detach().cpu().double() for name, each in results.items()}


def compare_errors(probe: Path, hidden: int, forget_bias: float) -> bool:
    """All start from the same FP16 values, so that only the computation differs."""
    torch.manual_seed(0)
    layer = nn.LSTM(hidden, hidden)
    layer.bias_ih_l0.data[hidden : 2 * hidden] += forget_bias
    layer.bias_ih_l0.data[:hidden] -= forget_bias / 2
    layer.half()
    given = {"input": torch.randn(1000, 8, hidden).half(), "output_grad": (torch.randn(1000, 8, hidden) / 16).half()}
    with tempfile.TemporaryDirectory() as folder:
        save_file(given | layer.state_dict(), f"{folder}/given.safetensors")
        subprocess.run([probe, "compute", f"{folder}/given.safetensors", f"{folder}/ours.safetensors"], check=True)
        ours = load_file(f"{folder}/ours.safetensors")
    exact, theirs = pytorchs_results(layer, given, torch.double), pytorchs_results(layer, given, torch.half)
    passed = True
    for name, expected in exact.items():
        own, peer = (float((each[name].double() - expected).norm() / expected.norm()) for each in (ours, theirs))
        print_row(hidden, forget_bias, name if name == "output" else f"gradient of {name}", f"{own:.1e}", f"{peer:.1e}")
        passed &= own <= peer
    return passed


def cudnns_milliseconds(hidden: int, batch: int) -> float:
    """The better of FP16 and TF32, each as a CUDA graph."""
    times = []
    for mode in ("amp", "fp32"):
        with torch.device("cuda"):
            work = torch_baseline.lstm(SWEPT_STEPS, batch, hidden, hidden, False, mode == "amp")
        step = torch_baseline.make_step(work, mode)
        for _ in range(2):
            step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            step()
        times.append(torch_baseline.median_ms(graph.replay))
    return min(times)


def sweep(probe: Path) -> None:
    sizes = list(product(HIDDEN_SIZES, BATCHES))
    request = "".join(f"{SWEPT_STEPS} {batch} {hidden}\n" for hidden, batch in sizes)
    answer = subprocess.run([probe, "time"], input=request, stdout=subprocess.PIPE, text=True, check=True).stdout
    ours = {size: json.loads(line)["ms"] for size, line in zip(sizes, answer.splitlines(), strict=True)}
    print(f"Milliseconds for {SWEPT_STEPS} steps on {torch.cuda.get_device_name()}: ours / cuDNN. Losses are bold.\n")
    print_heading("Hidden", *(f"Batch {batch}" for batch in BATCHES))

    def cell(hidden: int, batch: int) -> str:
        own, peer = ours[hidden, batch], cudnns_milliseconds(hidden, batch)
        return f"{own:.3g} / {peer:.3g}" if own <= peer else f"**{own:.3g} / {peer:.3g}**"

    # The default stream cannot be captured.
    with torch.cuda.stream(torch.cuda.Stream()):
        for hidden in HIDDEN_SIZES:
            print_row(hidden, *(cell(hidden, batch) for batch in BATCHES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comparison", choices=("error", "sweep"))
    parser.add_argument("--probe", type=Path, default=Path("build/release/benchmarks/lstm_probe"))
    args = parser.parse_args()
    if args.comparison == "sweep":
        if not torch.cuda.is_available():
            sys.exit("The sweep needs a GPU.")
        sweep(args.probe)
        return
    peer = "cuDNN" if torch.cuda.is_available() else "PyTorch on the CPU"
    print_heading("Hidden", "Forget bias", "Relative error of", "Halftone", peer)
    verdicts = [compare_errors(args.probe, hidden, bias) for hidden, bias in product((32, 256), (0, 6))]
    if not all(verdicts):
        sys.exit("Halftone's error is the larger for some tensor.")


if __name__ == "__main__":
    main()
