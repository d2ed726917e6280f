#!/usr/bin/env python3
"""Runs the fuzz targets: on their seeds alone, or with --seconds under libFuzzer (build the preset `fuzz`)."""

import argparse
import base64
import gzip
import json
import os
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "cli"))
from files import cifar_pickle, read_safetensors, tar_of, write_png, write_safetensors  # noqa: E402

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
# 8x8 and progressive, with an EXIF orientation.
JPEG = (
    "/9j/4AAQSkZJRgABAQAAAQABAAD/4QAiRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAD/2wBDAP//////////////////////////////"
    "////////////////////////////////////////////////////////2wBDAf//////////////////////////////////////////////////"
    "////////////////////////////////////wgARCAAIAAgDASIAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAAAAH/xAAVAQEBAAAAAAAAAAAA"
    "AAAAAAAAAf/aAAwDAQACEAMQAAABgX//xAAUEAEAAAAAAAAAAAAAAAAAAAAA/9oACAEBAAEFAn//xAAUEQEAAAAAAAAAAAAAAAAAAAAA/9oACAED"
    "AQE/AX//xAAUEQEAAAAAAAAAAAAAAAAAAAAA/9oACAECAQE/AX//xAAUEAEAAAAAAAAAAAAAAAAAAAAA/9oACAEBAAY/An//xAAUEAEAAAAAAAAA"
    "AAAAAAAAAAAA/9oACAEBAAE/IX//2gAMAwEAAgADAAAAEPf/xAAUEQEAAAAAAAAAAAAAAAAAAAAA/9oACAEDAQE/EH//xAAUEQEAAAAAAAAAAAAA"
    "AAAAAAAA/9oACAECAQE/EH//xAAUEAEAAAAAAAAAAAAAAAAAAAAA/9oACAEBAAE/EH//2Q=="
)


def coco_of(segmentation: object, crowd: int) -> bytes:
    annotation = {"id": 1, "image_id": 3, "category_id": 7, "bbox": [1, 1, 4, 3], "area": 9.5}
    annotation |= {"segmentation": segmentation}
    return json.dumps(
        {
            "images": [{"id": 3, "file_name": "a.png", "height": 6, "width": 8}],
            "annotations": [annotation, annotation | {"iscrowd": crowd, "bbox": None}],
            "categories": [{"id": 7, "name": "cat"}],
        }
    ).encode()


def make_seeds(scratch: Path) -> dict[str, list[bytes]]:
    """Sound inputs for each target."""
    write_safetensors(
        scratch / "tensors",
        {"a": ({"dtype": "F32", "shape": [2, 1]}, bytes(8)), "b": ({"dtype": "I64", "shape": []}, bytes(8))},
    )
    write_png(scratch / "grey", [[1, 2, 3], [4, 5, 6]], 1)
    write_png(scratch / "rgb", [[1, 2, 3], [4, 5, 6]], 3)
    labels, images = (
        struct.pack(">2i", 0x801, 8) + bytes(range(8)),
        struct.pack(">4i", 0x803, 8, 2, 1) + bytes(range(16)),
    )
    planes = bytes(range(256)) * 12
    archive = tar_of({"c/data_batch_1.bin": b"\3" + planes}, tarfile.USTAR_FORMAT)[:5120]
    run = {"format_version": 1, "model": "m", "classes": ["a"], "channels": 3, "height": 2, "width": 2, "image_size": 0}
    run |= {"mean": [0.5], "std": [1], "float_layers": [], "settings": {}, "window": [4, 4], "void_label": 2}
    pictures = read_safetensors(FIXTURES / "images.safetensors")
    return {
        "safetensors": [
            (scratch / "tensors").read_bytes(),
            (FIXTURES / "checkpoint_format_1.safetensors").read_bytes(),
        ],
        "idx": [labels + images, labels + gzip.compress(images)],
        "cifar": [archive, gzip.compress(archive), b"\1\2" + planes],
        "pickle": [cifar_pickle({"labels": [1]}, planes, protocol) for protocol in (2, 4)]
        + [cifar_pickle({"label_names": ["a", "b", "a"]}, None)],
        "image": [
            (scratch / "grey").read_bytes(),
            (scratch / "rgb").read_bytes(),
            base64.b64decode(JPEG),
            b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 1, 0x112, 3, 1, 6) + bytes(4),
            *(content for name, (_, content) in pictures.items() if name.startswith("file/")),
        ],
        "coco": [
            coco_of([[1, 1, 5, 1, 5.5, 4, 1, 4]], 0),
            coco_of({"size": [6, 8], "counts": [7, 3, 38]}, 1),
            coco_of({"size": [6, 8], "counts": "73V1"}, 0),
        ],
        "voc": [
            b"<annotation><size><width>8</width><height>6</height></size><object><name>cat</name><difficult>0"
            b"</difficult><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>4.5</ymax></bndbox></object>"
            b"</annotation>"
        ],
        "yolo": [b"1 0.1 0.1 0.9 0.1 0.5 0.8\r\n\n0 0 0 1 0 1 1 0 1\n"],
        "yaml": [
            b"path: .\ntrain: images\nval: [list.txt]\ntest:\nnc: 2\nnames: ['a', b]\n",
            b"train: list.txt\nkpt_shape: [2, 3]\nnames:\n  1: b\n  0: a\n",
        ],
        "table": [
            b'Title\n\nfile,label,split\r\na.png,"c ""d""",train\nb,e,val\n',
            b"id;x;y\na;1,5;TRUE\nb;0;2\n",
            b"a.png\t['x', 'y']\nb.png\t\na.png\tx|z\n",
        ],
        "colors": [b"# note\ncat:1,2,3::\nvoid:#0000ff\n", b"Name;R;G;B\ncat;1;2;3\n", b"1 2 3\told cat\n"],
        "settings": [
            b"# note\n[train]\nsteps = 3 # more\nlayers = [\"a\", 'b']\r\ntf32: true\n",
            b'{"steps": 3.0, "layers": ["a"], "tf32": null}',
            json.dumps(run).encode(),
        ],
        "text": ["\ufeffcat\r\n\n d\u00f6g \n".encode(), b"key\tchoice\t00000000\n"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("targets", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=int, help="for each target. Findings go to the current folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        all_seeds = make_seeds(folder)
        for target in given.targets or all_seeds:
            corpus = folder / f"{target}-corpus"
            corpus.mkdir()
            seeds = all_seeds[target]
            paths = [corpus / str(number) for number in range(len(seeds) + 1)]
            for path, content in zip(paths, [*seeds, b"\0" * 30], strict=True):
                path.write_bytes(content)
            run = {"cwd": folder, "env": os.environ | {"HALFTONE_FUZZ_TARGET": target, "OMP_NUM_THREADS": "1"}}
            if given.seconds:
                flags = [f"-max_total_time={given.seconds}", "-timeout=10", f"-artifact_prefix={Path.cwd()}/{target}-"]
                subprocess.run([given.program.resolve(), *flags, corpus], check=True, **run)
            else:
                verdicts = subprocess.check_output([given.program.resolve(), *paths], text=True, **run).split()
                assert verdicts == ["accepted"] * len(seeds) + ["refused"], (target, verdicts)


if __name__ == "__main__":
    main()
