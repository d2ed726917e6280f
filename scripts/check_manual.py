#!/usr/bin/env python3
"""Checks that the manual's C++ is compiled, that its links lead somewhere, and that it lists every public header."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CPP_BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)")


def tokens(code: str) -> str:
    return "".join(code.split())


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def faults() -> Iterator[str]:
    sources = [path for path in (ROOT / "examples").rglob("*") if path.suffix in (".cpp", ".cu", ".h")]
    compiled = [tokens(path.read_text(encoding="utf-8")) for path in sources]
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        for block in CPP_BLOCK.findall(text):
            if not any(tokens(block) in source for source in compiled):
                yield f"{page.name}: no file in examples/ has the block that starts: {block.splitlines()[0]}"
        for path, anchor in LINK.findall(CPP_BLOCK.sub("", text)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page.name}: the link to {path}#{anchor} leads nowhere"
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for header in sorted((ROOT / "include/halftone").glob("*/*.h")):
        if f"{header.parent.name}/{header.name}" not in reference:
            yield f"api.md: {header.name} is missing"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
