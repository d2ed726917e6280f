#!/usr/bin/env python3
"""Checks that includes point one way between the project's folders, and that public headers stay plain."""

import posixpath
import re
import sys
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

# It is copied out of the tree, so it names its headers from its own folder.
OWN_PROJECT = "examples/own_networks/"
UMBRELLA = "halftone/halftone.h"
SOURCE_SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
STANDARD_HEADER = re.compile(r"[a-z_]+")


def is_public(header: str) -> bool:
    return header.startswith("halftone/")


def owner(header: str) -> str:
    """The folder that a header belongs to, given as it is included."""
    return header.removeprefix("halftone/").split("/")[0]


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
    return None


def faults(root: Path) -> Iterator[str]:
    for folder in sorted({"include", *FOLDERS}):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix not in SOURCE_SUFFIXES:
                continue
            name = path.relative_to(root).as_posix()
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
                match = INCLUDE.match(line)
                if match and (reason := fault(name.removeprefix("include/"), match[2], quoted=match[1] == '"')):
                    yield f"{name}:{number}: {match[2]}: {reason}"


def main() -> int:
    found = list(faults(Path(__file__).resolve().parent.parent))
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
