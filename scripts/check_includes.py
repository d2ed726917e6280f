#!/usr/bin/env python3
"""Checks that includes point one way between folders, that public headers stay plain, and that folders stay small."""

import posixpath
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

LIBRARY_USES: dict[str, set[str]] = {
    "core": set(),
    "layers": {"core"},
    "optim": {"core"},
    "amp": {"core", "optim"},
    "distributed": {"core"},
    "data": {"core"},
    "models": {"core", "layers"},
}
# The program may name whatever train's own headers bring in.
MAY_INCLUDE = LIBRARY_USES | {"train": set(LIBRARY_USES), "cli": {"train", *LIBRARY_USES}}
# These show that the public API is enough.
PUBLIC_API_ONLY = {"models", "examples"}
UNRESTRICTED = {"tests", "benchmarks"}
FOLDERS = {*MAY_INCLUDE, *PUBLIC_API_ONLY, *UNRESTRICTED}

# Within these folders, a subfolder may include only those before it.
SUBFOLDER_ORDER = {
    "core": "base math kernels device tensor launch fusion autotune gemm autograd comm module ops fp8 attention "
    "indexing composite io plan",
    "layers": "activation chain boxes resize conv dropout embedding linear loss norm pool rnn roi attention composite",
    "data": "files codecs sources augment formats opening loading",
    "train": "base export hub config tasks registry run report setup loop inference console",
    "cli": "doctor bench download show",
}
# Pairs that point the other way. They hold for source files alone, so the headers never form a cycle.
SOURCES_MAY_ALSO_INCLUDE = {
    # Whatever computes a value does so with the basic ops.
    *((f"core/{name}", "core/ops") for name in ("tensor", "launch", "autotune", "autograd", "comm", "module")),
    # A tensor tells the recording in progress that it is used.
    ("core/tensor", "core/launch"),
    # The basic ops look out for attention that is written with them.
    ("core/ops", "core/attention"),
    # An activation is a step of a chain, and a resized loss is compiled with the other resizing kernels.
    ("layers/activation", "layers/chain"),
    ("layers/resize", "layers/loss"),
}
MOST_LOOSE_FILES = 25

# It is copied out of the tree, so it names its headers from its own folder.
OWN_PROJECT = "examples/own_networks/"
# A release's examples stay as they were released.
PINNED = "tests/releases"
UMBRELLA = "halftone/halftone.h"
SOURCE_SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
STANDARD_HEADER = re.compile(r"[a-z_]+")


def is_public(header: str) -> bool:
    return header.startswith("halftone/")


def owner(header: str) -> str:
    """The folder that a header belongs to, given as it is included."""
    return header.removeprefix("halftone/").split("/")[0]


def subfolder_fault(source: str, header: str) -> str | None:
    """For two files of one top folder. Those that lie directly in it may include, and be included by, any other."""
    if is_public(header) or min(source.count("/"), header.count("/")) < 2 or owner(source) not in SUBFOLDER_ORDER:
        return None
    order = [f"{owner(source)}/{name}" for name in SUBFOLDER_ORDER[owner(source)].split()]
    own, other = ("/".join(path.split("/")[:2]) for path in (source, header))
    if own not in order or other not in order:
        return "give the new subfolder its place in SUBFOLDER_ORDER"
    is_excepted = source.endswith((".cpp", ".cu")) and (own, other) in SOURCES_MAY_ALSO_INCLUDE
    return None if order.index(other) <= order.index(own) or is_excepted else f"{own}/ may not depend on {other}/"


def fault(source: str, header: str, quoted: bool) -> str | None:
    """Why `source`, named as it would be included, may not include `header`."""
    folder, target = owner(source), owner(header)
    in_project = is_public(header) or target in FOLDERS
    if source.startswith(OWN_PROJECT) and quoted and "/" not in header:
        return None
    if (quoted and not in_project) or header != posixpath.normpath(header):
        return "name a project header by its path from the root"
    if is_public(source) and not is_public(header) and not STANDARD_HEADER.fullmatch(header):
        return "a public header includes only standard and public headers"
    if not in_project or source == UMBRELLA or folder in UNRESTRICTED:
        return None
    if folder in PUBLIC_API_ONLY and not is_public(header) and target != folder:
        return f"{folder}/ uses only the public API"
    if folder == "examples":
        return None
    if header == UMBRELLA:
        return "the umbrella header is for tests, benchmarks and examples"
    if target != folder and target not in MAY_INCLUDE.get(folder, set()):
        return f"{folder}/ may not depend on {target}/"
    return subfolder_fault(source, header) if target == folder else None


def faults(root: Path) -> Iterator[str]:
    for folder in sorted({"include", *FOLDERS}):
        sources = sorted(path for path in (root / folder).rglob("*") if path.suffix in SOURCE_SUFFIXES)
        sources = [path for path in sources if not path.is_relative_to(root / PINNED)]
        for parent, count in Counter(path.parent for path in sources).items():
            if count > MOST_LOOSE_FILES:
                yield f"{parent.relative_to(root)}: {count} source files: split it into subfolders with one job each"
        for path in sources:
            name = path.relative_to(root).as_posix()
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
                match = INCLUDE.match(line)
                if match and (reason := fault(name.removeprefix("include/"), match[2], quoted=match[1] == '"')):
                    yield f"{name}:{number}: {match[2]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parent.parent)) or 0)
