"""Holds today's program and library to what each release promised. record.py describes the files."""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from files import write_png
from probe import Facts, Probe, checksum_of_examples, commands_of
from program import BUILD, DEVICE, HAS_RANKS, PROGRAM

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
assert RELEASES, "no release is pinned"
# Other FP16 roundings, as another processor gives, move a loss by about 0.0002. Losing Adam's moments moves it by 0.1.
TOLERANCES = {"loss": 0.005, "train_loss": 0.005, "accuracy": 2, "best_score": 2, "lr": 1e-7}


def read_facts(path: Path) -> Facts:
    facts: Facts = defaultdict(set)
    for places, shared in re.findall(r"^(\w.*)\n((?: .*\n)+)", path.read_text(), re.MULTILINE):
        for place in places.split():
            facts[place] |= set(shared.split())
    assert facts, f"{path} lists nothing"
    return facts


def differences(expected: Any, found: Any, path: str = "") -> Iterator[str]:
    """An object may have gained keys. All else must be equal, or within its key's tolerance."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            yield from differences(value, found.get(key, "nothing"), f"{path}/{key}")
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for index, pair in enumerate(zip(expected, found, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif expected != found:
        are_numbers = isinstance(expected, int | float) and isinstance(found, int | float)
        if not (are_numbers and abs(expected - found) <= TOLERANCES.get(path.rpartition("/")[2], 0)):
            yield f"{path}: was {expected}, is {found}"


def with_rates_of_their_steps(run: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Release 0.1.0 logged each step with the next one's rate. What is logged after its stop has the step's own."""
    rate_of = {point["steps"] + 1: point["lr"] for point in run["steps.jsonl"]}
    stop = len(run["steps.jsonl"]) // 2
    return {
        name: [
            each | {"lr": rate_of[each["steps"]]} if "lr" in each and each["steps"] > stop else each for each in records
        ]
        for name, records in run.items()
    }


class ReleasesTest(Probe):
    maxDiff = None

    def releases(self) -> Iterator[tuple[Path, Any]]:
        """Each release with its expected.json, in a working folder of its own."""
        for release in RELEASES:
            self.setUp()
            yield release, json.loads((release / "expected.json").read_text())

    def test_examples(self) -> None:
        for release, expected in self.releases():
            self.assertEqual(checksum_of_examples(release), expected["examples"], f"{release}/examples were edited")
            (self.folder / "text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 20)
            for index, place in enumerate(("train/dark", "val/dark", "train/light", "val/light")):
                write_png(self.folder / f"greys/{place}/image.png", [[60 * index] * 10] * 10, 1)
            for command, pattern in re.findall(r"^(\w.*) => (.*)", (release / "examples.txt").read_text(), re.M):
                name, *arguments = command.split()
                done = subprocess.run(
                    [Path(PROGRAM).parent / f"tests/releases/{name}-{release.name}", *arguments],
                    cwd=self.folder,
                    env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                    capture_output=True,
                    text=True,
                )
                self.assertEqual(done.returncode, 0, f"{command}: {done.stdout}{done.stderr}")
                self.assertRegex(done.stdout + done.stderr, pattern, command)

    def test_interface(self) -> None:
        for release, _ in self.releases():
            promised, found = read_facts(release / "interface.txt"), self.flags() | self.keys(release)
            if DEVICE == "cuda":
                for place, facts in read_facts(release / "interface_gpu.txt").items():
                    promised[place] |= facts
                if float(BUILD["compute_capability"]) < 8:
                    promised["doctor"] -= {"tflops_tf32:number", "tflops_bf16:number"}
            not_run = {name for name, line in commands_of(release).items() if "--nproc" in line and not HAS_RANKS}
            places = [place for place in promised if place.partition("/")[0] not in not_run]
            lost = [f"{place}: {fact}" for place in places for fact in promised[place] - found.get(place, set())]
            self.assertEqual(sorted(lost), [], f"{release.name} had these")

    def test_stopped_run(self) -> None:
        for release, expected in self.releases():
            run = with_rates_of_their_steps(expected["run"]) if release.name == "0.1.0" else expected["run"]
            self.assertEqual(list(differences(run, self.finish_run(release))), [], release.name)
