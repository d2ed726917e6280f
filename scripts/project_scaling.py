#!/usr/bin/env python3
"""Projects a step's time on many GPUs from its profile on one. It measures nothing itself.

    halftone bench resnet50 --nproc 1 --sync-bn --profile --json | project_scaling.py --link 8,300,15 --link 64,40,60

The profile lists the launches in order, so it says when each collective's input is ready. Collectives run one at a
time. A bucket's reduction runs beside the kernels until the optimizer needs it; any other holds them up.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from typing import Any


@dataclass
class Link:
    ranks: int
    gigabytes_per_second: float
    microseconds: float

    def milliseconds(self, name: str, size: float) -> float:
        """What a ring moves through each GPU's link when each gives `size` bytes, after the latency."""
        moved = size * (self.ranks - 1) * (2 / self.ranks if name == "all_reduce" else 1)
        return self.microseconds / 1e3 + moved / self.gigabytes_per_second / 1e6


def parse_link(text: str) -> Link:
    ranks, bandwidth, latency = text.split(",")
    return Link(int(ranks), float(bandwidth), float(latency))


def project(result: dict[str, Any], link: Link | None) -> tuple[float, list[tuple[dict[str, Any], float]]]:
    """The step's milliseconds, and each collective with the time at which it is ready."""
    launches = result["launches"]
    # Launches that are timed one by one add up to more than their graph takes.
    scale = result["ms"] / sum(launch["ms"] for launch in launches if "collective" not in launch)
    now = link_free = 0.0
    ready = []
    for launch in launches:
        if "collective" in launch:
            ready.append((launch, now))
            link_free = max(now, link_free) + (link.milliseconds(launch["name"], launch["bytes"]) if link else 0)
            now = now if launch["beside"] else link_free
        else:
            now = (max(now, link_free) if launch["name"] == "gradient_squares" else now) + scale * launch["ms"]
    return now, ready


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--link",
        type=parse_link,
        action="append",
        required=True,
        metavar="RANKS,GB/S,US",
        help="the GPUs, each one's bandwidth one way, and the latency of a whole collective",
    )
    links = parser.parse_args().link
    for line in sys.stdin:
        result = json.loads(line)
        if not any("collective" in launch for launch in result.get("launches", [])):
            sys.exit("project_scaling.py: the input has no collectives. Run bench with --nproc 1 --profile --json")
        _, ready = project(result, None)
        print(f"{result['workload']}: {result['ms']} ms on one GPU, with {len(ready)} collectives")
        for launch, moment in ready:
            if launch["beside"]:
                print(f"  ready at {moment:5.1f} ms: {launch['bytes'] / 2**20:5.1f} MiB, {launch['collective']}")
        for link in links:
            step, _ = project(result, link)
            print(f"  projected for {link.ranks} GPUs: {step:.1f} ms, {100 * result['ms'] / step:.0f}% efficiency")


if __name__ == "__main__":
    main()
