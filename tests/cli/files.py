"""PNG, safetensors, tar and CIFAR files, without any package."""

import io
import json
import pickle
import struct
import tarfile
import zlib
from pathlib import Path

Rows = list[list[int]]


def write_png(path: Path, rows: Rows, channels: int) -> None:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">2I5B", len(rows[0]) // channels, len(rows), 8, 2 if channels == 3 else 0, 0, 0, 0)
    pixels = zlib.compress(b"".join(bytes([0, *row]) for row in rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b""))


def read_png(path: Path) -> Rows:
    """Of a file whose rows are not filtered, as the program writes them."""
    data, packed = path.read_bytes(), b""
    height, position = struct.unpack_from(">I", data, 20)[0], 8
    while position < len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        packed += data[position + 8 : position + 8 + length] if kind == b"IDAT" else b""
        position += length + 12
    pixels = zlib.decompress(packed)
    pitch = len(pixels) // height
    assert not any(pixels[::pitch])
    return [list(pixels[start + 1 : start + pitch]) for start in range(0, len(pixels), pitch)]


def write_safetensors(path: Path, tensors: dict[str, tuple[dict, bytes]]) -> None:
    header, offset = {}, 0
    for name, (entry, values) in tensors.items():
        header[name] = entry | {"data_offsets": [offset, offset + len(values)]}
        offset += len(values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(values for _, values in tensors.values()))


def read_safetensors(path: Path) -> dict[str, tuple[dict, bytes]]:
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    entries = {name: entry for name, entry in json.loads(data[8:start]).items() if name != "__metadata__"}
    return {name: (e, data[start + e["data_offsets"][0] : start + e["data_offsets"][1]]) for name, e in entries.items()}


def tar_of(files: dict[str, bytes], form: int = tarfile.GNU_FORMAT) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=form) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Rebuilt:
    """Pickles as NumPy's objects do: a function, its arguments and a state."""

    def __init__(self, *recipe: tuple) -> None:
        self.recipe = recipe

    def __reduce__(self) -> tuple:
        return (max, *self.recipe)


def cifar_pickle(entries: dict, planes: bytes | None, protocol: int = 2) -> bytes:
    """With protocol 2, as Python 2 wrote the official files."""
    if planes is not None:
        element = Rebuilt(("u1", 0, 1), (3, "|", None, None, None, -1, -1, 0))
        entries = entries | {
            "data": Rebuilt((max, (0,), "b"), (1, (len(planes) // 3072, 3072), element, False, planes))
        }
    written = pickle.dumps(entries, max(protocol, 3))
    if protocol > 2 or planes is None:
        return written
    body = struct.pack("<I", len(planes)) + planes
    return b"\x80\x02" + written[2:].replace(b"B" + body, b"T" + body).replace(b"X\x04\0\0\0data", b"U\x04data")
