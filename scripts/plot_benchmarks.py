#!/usr/bin/env python3
"""Draws docs/performance.svg from the results in benchmarks/. Needs matplotlib."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ["small_cnn", "resnet18_cifar", "resnet50", "deeplabv3", "densenet121_seg"]
Result = dict[str, Any]


def results(file: str, **wanted: str) -> dict[str, Result]:
    """The last result for each workload among those with these values."""
    lines = map(json.loads, (ROOT / "benchmarks" / file).read_text().splitlines())
    return {line["workload"]: line for line in lines if wanted.items() <= line.items()}


def milliseconds(result: Result) -> float:
    """PyTorch is given its time as a CUDA graph."""
    return float(result["graph_ms" if "graph_ms" in result else "ms"])


def main() -> None:
    ours = {"amp": "O2", "conv": "auto"}
    fp8 = results("halftone_h100.jsonl", dtype="fp8", memory="fast", **ours)
    series = [
        ("PyTorch AMP + graph", "#c4c4c4", results("pytorch_h100.jsonl", mode="amp")),
        ("torch.compile + graph", "#7f7f7f", results("pytorch_h100.jsonl", mode="compile")),
        ("Halftone O2", "#0b6fb8", results("halftone_h100.jsonl", dtype="fp16", memory="fast", **ours)),
        ("Halftone O2, lean", "#7db9e3", results("halftone_h100.jsonl", dtype="fp16", memory="lean", **ours)),
        # A network that the calibration keeps in FP16 has no share.
        ("Halftone FP8", "#e07b00", {name: each for name, each in fp8.items() if "fp8_share" in each}),
    ]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "halftone", "font.size": 9})
    rows = [[(name, colour, found[each]) for name, colour, found in series if each in found] for each in WORKLOADS]
    heights = [len(row) for row in rows]
    figure, grid = plt.subplots(
        len(rows), 2, figsize=(8.5, 7.2), sharey="row", height_ratios=heights, layout="constrained"
    )
    for workload, row, (time_axes, memory_axes) in zip(WORKLOADS, rows, grid, strict=True):
        names, colours, measured = zip(*row, strict=True)
        for axes, values, unit in (
            (time_axes, [milliseconds(each) for each in measured], "{:.3g} ms"),
            (memory_axes, [each["peak_mib"] for each in measured], "{:,.0f} MiB"),
        ):
            bars = axes.barh(names, values, color=colours)
            axes.bar_label(bars, fmt=unit, padding=3)
            axes.set(xlim=(0, 1.25 * max(values)), ylim=(len(row) - 0.5, -0.5), xticks=[])
            axes.tick_params(length=0)
            axes.set_frame_on(False)
        time_axes.set_title(f"{workload}: one training step", loc="left", fontsize=10)
        memory_axes.set_title("peak memory", loc="left", fontsize=10)
    figure.suptitle(f"{rows[0][-1][2]['gpu']}. Shorter is better.")
    figure.savefig(ROOT / "docs" / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
