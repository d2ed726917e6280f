#!/usr/bin/env python3
"""Draws docs/performance.svg from the results in benchmarks/. Needs matplotlib."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ["small_cnn", "resnet18_cifar", "resnet50"]
Result = dict[str, Any]


def results(file: str, **wanted: str) -> list[Result]:
    """The last result for each workload among those with these values."""
    lines = map(json.loads, (ROOT / "benchmarks" / file).read_text().splitlines())
    found = {line["workload"]: line for line in lines if wanted.items() <= line.items()}
    return [found[workload] for workload in WORKLOADS]


def milliseconds(result: Result) -> float:
    """PyTorch is given its time as a CUDA graph."""
    return float(result["graph_ms" if "graph_ms" in result else "ms"])


def main() -> None:
    ours = {"amp": "O2", "dtype": "fp16", "conv": "auto"}
    series = [
        ("PyTorch AMP + graph", "#c4c4c4", results("pytorch_h100.jsonl", mode="amp")),
        ("torch.compile + graph", "#7f7f7f", results("pytorch_h100.jsonl", mode="compile")),
        ("Halftone O2", "#0b6fb8", results("halftone_h100.jsonl", memory="fast", **ours)),
        ("Halftone O2, lean", "#7db9e3", results("halftone_h100.jsonl", memory="lean", **ours)),
    ]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "halftone", "font.size": 9})
    figure, grid = plt.subplots(len(WORKLOADS), 2, figsize=(8.5, 4.6), sharey=True, layout="constrained")
    for index, (time_axes, memory_axes) in enumerate(grid):
        for axes, values, unit in (
            (time_axes, [milliseconds(each[index]) for _, _, each in series], "{:.3g} ms"),
            (memory_axes, [each[index]["peak_mib"] for _, _, each in series], "{:,.0f} MiB"),
        ):
            bars = axes.barh([name for name, _, _ in series], values, color=[colour for _, colour, _ in series])
            axes.bar_label(bars, fmt=unit, padding=3)
            axes.set(xlim=(0, 1.25 * max(values)), ylim=(len(series) - 0.5, -0.5), xticks=[])
            axes.tick_params(length=0)
            axes.set_frame_on(False)
        time_axes.set_title(f"{WORKLOADS[index]}: one training step", loc="left", fontsize=10)
        memory_axes.set_title("peak memory", loc="left", fontsize=10)
    figure.suptitle(f"{series[2][2][0]['gpu']}. Shorter is better.")
    figure.savefig(ROOT / "docs" / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
