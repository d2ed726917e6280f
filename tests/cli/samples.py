"""Small data sets whose right answers are known."""

import json
import random
import struct
from pathlib import Path

from files import read_safetensors, write_png, write_safetensors

PETS = ("cat", "dog", "fox")


def write_bands(folder: Path, classes: tuple[str, ...] = PETS, count: int = 8, channels: int = 1) -> None:
    """Class folders of noisy 8x8 images with a bright band, which is thicker for each class of PETS."""
    for name in classes:
        rng = random.Random(ascii(folder.name + name))
        rows = 1 + 3 * (PETS.index(name) if name in PETS else classes.index(name))
        for number in range(count):
            grey = [[rng.randrange(100) + 150 * (y < rows) for _ in range(8)] for y in range(8)]
            image = [[value for value in row for _ in range(channels)] for row in grey]
            write_png(folder / name / f"{number}.png", image, channels)


def write_squares(folder: Path, count: int, side: int = 8) -> None:
    """images/ and masks/, with one bright square in each."""
    rng = random.Random(0)
    for number in range(count):
        left, top = rng.randrange(5), rng.randrange(5)
        mask = [[int(0 <= x - left < 4 and 0 <= y - top < 4) for x in range(side)] for y in range(side)]
        write_png(folder / f"images/{number}.png", [[rng.randrange(60) + 180 * m for m in row] for row in mask], 1)
        write_png(folder / f"masks/{number}.png", mask, 1)


def write_tensors(path: Path, **tensors: list) -> None:
    """From nested lists: of floats as FP32, and of integers as Int64."""
    entries = {}
    for name, values in tensors.items():
        shape = [len(values)]
        while isinstance(values[0], list):
            shape.append(len(values[0]))
            values = [each for part in values for each in part]
        dtype, code = ("F32", "f") if isinstance(values[0], float) else ("I64", "q")
        entries[name] = ({"dtype": dtype, "shape": shape}, struct.pack(f"<{len(values)}{code}", *values))
    path.parent.mkdir(exist_ok=True)
    write_safetensors(path, entries)


def read_floats(path: Path) -> dict[str, tuple[float, ...]]:
    tensors = read_safetensors(path).items()
    return {name: struct.unpack(f"<{len(data) // 4}f", data) for name, (e, data) in tensors if e["dtype"] == "F32"}


def read_records(path: Path) -> list[dict]:
    """Of a JSON or a JSON Lines file, which must be UTF-8."""
    text = path.read_text(encoding="utf-8")
    return [json.loads(record) for record in (text.splitlines() if path.suffix == ".jsonl" else [text])]
