#!/usr/bin/env python3
"""record.py PROGRAM. Pins a release from its own program, in the folder beside this file that has its version's name.

Put these there first, starting from the last release's:
  examples/           the release's, unchanged
  examples.txt        how to run them, and what they must print
  commands.txt        the commands whose JSON keys are pinned
  interface_gpu.txt   the keys that only a GPU shows
This script adds:
  interface.txt       commands, flags and JSON keys
  stopped_run.tar.xz  a run that the release stopped halfway, and one in FP8 that it stopped before its last step
  expected.json       what the release made of those runs, and the examples' checksum
"""

import json
import os
import sys
import tarfile
import textwrap
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "cli"))
os.environ |= {"HALFTONE_PROGRAM": str(Path(sys.argv[1]).resolve()), "HALFTONE_DEVICE": "cpu"}

from probe import ON_DEVICE, Facts, Probe, checksum_of_examples  # noqa: E402
from program import BUILD, HAS_RANKS  # noqa: E402

# It stops within an epoch and between two rises of the loss scale, which stays far below an overflow. Synthetic data
# leaves no path in the run. Frozen weights have no moments and equal their average, which keeps the archive small.
RUN = "train resnet8 --data synthetic --image-size 8 --batch-size 128 --steps 40 --stop-after 20 --amp O2 --ema 0.9"
RUN += f" --optimizer adam --lr 0.01 --growth-interval 16 --freeze layer2,layer3 --out run {ON_DEVICE}"
FP8_RUN = "train resnet8 --data synthetic --image-size 8 --batch-size 128 --steps 4 --stop-after 3 --dtype fp8"
FP8_RUN += f" --lr 0.01 --freeze layer2,layer3 --out fp8_run {ON_DEVICE}"
# These depend on the clock or the machine, or may improve.
UNPINNED_VALUES = ("time", "seconds", "second", "_ms", "_mib", "gpu")
# These change with the roundings of another processor.
UNPINNED_VALUES += ("mistakes", "confusion", "class_accuracy")
# Without a GPU or CUDA these are null, so their types are in interface_gpu.txt.
NULLABLE = ("gpu:", "cuda_architectures:", "cuda_runtime:", "cuda_driver:", "cudnn:", "cublas:")
HEADING = """# Written by record.py. Each place in the margin has all the facts that are indented below it.
# probe.py says how they are spelled. A key without a type was null."""


def listing(found: Facts) -> str:
    """Names each fact once, under all the places that have it."""
    found["doctor"] = {fact for fact in found["doctor"] if not fact.startswith(NULLABLE)}
    places, groups = defaultdict(list), defaultdict(list)
    for place, facts in sorted(found.items()):
        for fact in facts - {fact.partition(":")[0] for fact in facts if ":" in fact}:
            places[fact].append(place)
    for fact, where in sorted(places.items()):
        groups[" ".join(where)].append(fact)
    lines = [HEADING]
    for group, shared in sorted(groups.items()):
        lines += [group, *("  " + line for line in textwrap.wrap(" ".join(shared), 118, break_on_hyphens=False))]
    return "\n".join(lines) + "\n"


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


def pinned(record: object) -> object:
    return {k: v for k, v in record.items() if not k.endswith(UNPINNED_VALUES)} if isinstance(record, dict) else record


if not HAS_RANKS:
    sys.exit("record.py: the program must be built with MPI, or the keys of several ranks would be left out")
release, probe = HERE / BUILD["version"], Probe()
probe.setUp()
try:
    (release / "interface.txt").write_text(listing(probe.flags() | probe.keys(release)))
    probe.lines(RUN)
    probe.lines(FP8_RUN)
    with tarfile.open(release / "stopped_run.tar.xz", "w:xz") as archive:
        for name in ("run", "fp8_run"):
            archive.add(probe.folder / name, name, filter=anonymous)
    run = {name: [pinned(record) for record in records] for name, records in probe.finish_run(release).items()}
    (release / "expected.json").write_text(json.dumps({"examples": checksum_of_examples(release), "run": run}) + "\n")
finally:
    probe.doCleanups()
