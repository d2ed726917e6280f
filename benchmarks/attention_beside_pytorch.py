#!/usr/bin/env python3
"""Times Halftone's attention beside PyTorch's scaled_dot_product_attention. Prints Markdown. Needs torch and a GPU.

Both run as CUDA graphs of 20 calls, on operands laid out as [N, tokens, heads, features]. PyTorch's time is that of its
fastest back end for each column.
"""

import argparse
import json
import statistics
import subprocess
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

CALLS = 20
BACK_ENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    heads: int
    queries: int
    keys: int
    features: int
    mask: str = ""
    dropout: float = 0
    half: bool = True


CASES = (
    Case("ViT-S", 128, 6, 197, 197, 64),
    Case("SegFormer-B0, stage 1", 8, 1, 32768, 512, 32),
    Case("SegFormer-B0, stage 3", 8, 5, 2048, 512, 32),
    Case("Swin-T, with a trained bias", 2048, 6, 49, 49, 32, "bias"),
    Case("BERT, with padding and dropout", 32, 12, 512, 512, 64, "padding", 0.1),
    Case("GPT-2, causal", 16, 12, 1024, 1024, 64, "causal"),
    Case("Long and wide", 2, 16, 4096, 4096, 128),
    Case("One wide head", 128, 1, 256, 256, 256),
    Case("ViT-S in FP32", 128, 6, 197, 197, 64, half=False),
)


def median_microseconds(body: Callable[[], object]) -> float:
    body()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(CALLS):
            body()
    rounds = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        rounds.append(1e6 * (time.perf_counter() - start) / CALLS)
    return statistics.median(rounds[1:])


def pytorchs_times(case: Case) -> dict[str, tuple[float, float]]:
    """Forward, and forward plus backward, for each back end that takes the case."""
    dtype = torch.half if case.half else torch.float

    def tokens(count: int) -> Tensor:
        return torch.randn(case.batch, count, case.heads, case.features, dtype=dtype).transpose(1, 2).requires_grad_()

    leaves = [tokens(case.queries), tokens(case.keys), tokens(case.keys)]
    upstream = tokens(case.queries).detach()
    mask = torch.rand(case.batch, 1, 1, case.keys) < 0.9 if case.mask == "padding" else None
    if case.mask == "bias":
        mask = torch.randn(1, case.heads, case.queries, case.keys, dtype=dtype, requires_grad=True)
        leaves.append(mask)

    def forward() -> Tensor:
        return F.scaled_dot_product_attention(
            leaves[0], leaves[1], leaves[2], mask, case.dropout, case.mask == "causal"
        )

    def both() -> None:
        torch.autograd.grad(forward(), leaves, upstream)

    times = {}
    for name, back_end in BACK_ENDS.items():
        with sdpa_kernel(back_end), warnings.catch_warnings(action="ignore"):
            try:
                both()
            except RuntimeError:
                continue
            times[name] = median_microseconds(forward), median_microseconds(both)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probe", type=Path, default=Path("build/release/benchmarks/attention_probe"))
    cases = "".join(json.dumps(asdict(case)) + "\n" for case in CASES)
    ours = subprocess.run([parser.parse_args().probe], input=cases, stdout=subprocess.PIPE, text=True, check=True)
    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())
    print("| Case | Forward, µs | PyTorch's | With backward, µs | PyTorch's | Its back end |\n" + "|---" * 6 + "|")
    for case, line in zip(CASES, ours.stdout.splitlines(), strict=True):
        own, theirs = json.loads(line), pytorchs_times(case)
        both, fastest = min((times[1], name) for name, times in theirs.items())
        forward = min(times[0] for times in theirs.values())
        cells = (f"{each:,.0f}" for each in (own["forward"], forward, own["both"], both))
        print(f"| {case.name} | {' | '.join(cells)} | {fastest} |", flush=True)


if __name__ == "__main__":
    main()
