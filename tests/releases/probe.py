"""Asks the program what a release promises. record.py writes the answers down, and releases_test.py compares them."""

import hashlib
import json
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from files import write_png
from program import DEVICE, HAS_RANKS, ProgramTest

Facts = dict[str, set[str]]

ON_DEVICE = f"--device {DEVICE} --deterministic"
# The keys of these objects are the names of classes or layers.
NAMED_BY_DATA = ("class_counts", "class_iou", "class_accuracy", "class_box_ap", "class_mask_ap", "layers")
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
OPTION = re.compile(r"^  (?:(-\w),)?(--[\w-]+)( (?!Excludes:)\S+)?", re.MULTILINE)


def keys_of(value: object, path: str = "") -> Iterator[str]:
    """Each path within a JSON value, both alone and, unless it is null, as PATH:TYPE."""
    if path:
        yield from [path] if value is None else [path, f"{path}:{JSON_TYPES[type(value)]}"]
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys_of(inner, f"{path}.{'*' if path.endswith(NAMED_BY_DATA) else key}".lstrip("."))
    elif isinstance(value, list):
        for inner in value:
            yield from keys_of(inner, f"{path}[]")


def records_in(path: Path) -> list[Any]:
    text = path.read_text()
    return [json.loads(record) for record in (text.splitlines() if path.suffix == ".jsonl" else [text])]


def commands_of(release: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+): (.*)", (release / "commands.txt").read_text(), re.MULTILINE))


def checksum_of_examples(release: Path) -> str:
    files = sorted(path for path in (release / "examples").rglob("*") if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


class Probe(ProgramTest):
    def flags(self, command: str = "") -> Facts:
        """Of a command and those below it: --flag, --flag= if it takes a value, --flag=CHOICE, and -f/--flag."""
        text = self.call(f"{command} --help").stdout
        facts = {f"model={name}" for name in re.findall(r"^  (\w+) .* epoch\(s\)", text, re.MULTILINE)}
        positionals = re.findall(r"^  ()([A-Z]+)( \S+)", text, re.MULTILINE)
        for short, name, value in OPTION.findall(text) + positionals:
            facts |= {name + "=" * bool(value)} | ({f"{short}/{name}"} if short else set())
            facts |= {f"{name}={choice}" for choice in re.findall(r"\w+", value.partition("{")[2])}
        found = {"-".join(["halftone", *command.split()]): facts}
        for name in re.findall(r"^  (\w+)", text.partition("Subcommands:")[2], re.MULTILINE):
            found |= self.flags(f"{command} {name}")
        return found

    def keys(self, release: Path) -> Facts:
        """Of each command: NAME for its last line, NAME/earlier for those before, and NAME/FILE for its files."""
        square = [[int(8 <= x < 24 and 8 <= y < 24) for x in range(32)] for y in range(32)]
        image = [[200 * value for value in row for _ in range(3)] for row in square]
        write_png(self.folder / "image.png", image, 3)
        # Scoring images of several sizes gives a run its "window".
        for index, (split, height) in enumerate((("train", 32), ("train", 32), ("val", 32), ("val", 28))):
            write_png(self.folder / f"masks/{split}/images/{index}.png", image[:height], 3)
            write_png(self.folder / f"masks/{split}/masks/{index}.png", square[:height], 1)
        url = self.serve(self.folder)
        sha256 = hashlib.sha256((self.folder / "image.png").read_bytes()).hexdigest()

        found: Facts = {}
        for name, arguments in commands_of(release).items():
            if "--nproc" in arguments and not HAS_RANKS:
                continue
            done = self.call(arguments.format(on=ON_DEVICE, url=url, sha256=sha256) + " --json")
            self.assertEqual(done.returncode, int(name.endswith("_error")), f"{arguments}: {done.stderr}")
            *earlier, last = map(json.loads, done.stdout.splitlines())
            outputs = {name: [last], f"{name}/earlier": earlier}
            outputs |= {f"{name}/{path.name}": records_in(path) for path in (self.folder / name).glob("*.json*")}
            found |= {where: {key for each in records for key in keys_of(each)} for where, records in outputs.items()}
        return found

    def finish_run(self, release: Path) -> dict[str, list[Any]]:
        """Scores the release's stopped run, resumes it, and scores it again. Returns what was printed and logged."""
        with tarfile.open(release / "stopped_run.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(self.folder)
        scoring = f"eval run --data synthetic --amp O2 {ON_DEVICE}"
        commands = {"stopped": scoring, "resumed": f"train --resume run {ON_DEVICE}", "finished": scoring}
        found = {name: self.lines(arguments) for name, arguments in commands.items()}
        found |= {path.name: records_in(path) for path in sorted((self.folder / "run").glob("*.json*"))}
        if (self.folder / "fp8_run").exists():
            # A step that had to calibrate again would store nothing in FP8.
            result = self.lines(f"train --resume fp8_run {ON_DEVICE}")[-1]
            found["fp8"] = [{"loss": result["loss"], "steps": result["steps"], "in_fp8": result["fp8_share"] > 0}]
        # TensorBoard's file has the time in its name.
        files = {re.sub(r"\d+", "N", path.name): True for path in (self.folder / "run").iterdir()}
        return found | {"files": [dict(sorted(files.items()))]}
