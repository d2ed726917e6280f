"""onnx_files.py FOLDER. Checks each ONNX file there, and runs it in ONNX Runtime against the results beside it."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TYPES = {"F32": np.float32, "I64": np.int64, "I32": np.int32, "U8": np.uint8, "BOOL": np.bool_}
# Relative, in the Euclidean norm.
TOLERANCES = {".fp32": 1e-4, ".fp16": 1e-2}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    return {
        name: np.frombuffer(
            data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]], TYPES[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


def write_floats(path: Path, name: str, values: np.ndarray) -> None:
    header = json.dumps({name: {"dtype": "F32", "shape": values.shape, "data_offsets": [0, 4 * values.size]}}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + values.astype(np.float32).tobytes())


def open_checked(path: Path) -> onnxruntime.InferenceSession:
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def error_of(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        raise ValueError(f"gives {actual.dtype} {actual.shape}, and not {expected.dtype} {expected.shape}")
    finite = np.isfinite(expected) & (expected.dtype == np.float32)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=expected.dtype == np.float32):
        return np.inf
    wanted = expected[finite].astype(np.float64)
    return float(np.linalg.norm(actual[finite] - wanted) / max(np.linalg.norm(wanted), 1e-2))


def largest_error(path: Path) -> float:
    session, tensors = open_checked(path), read_tensors(path.with_suffix(".safetensors"))
    errors = []
    for trial in sorted({name.split("/")[0] for name in tensors}):
        inputs = {each.name: tensors[f"{trial}/in{i}"] for i, each in enumerate(session.get_inputs())}
        errors += [error_of(output, tensors[f"{trial}/out{i}"]) for i, output in enumerate(session.run(None, inputs))]
    return float(np.max(errors))


def problem_with(path: Path) -> str:
    try:
        error = largest_error(path)
    except Exception as failure:
        return " ".join(str(failure).split())
    return "" if error <= TOLERANCES[Path(path.stem).suffix] else f"is off by {error:.2g}"


def main(folder: Path) -> None:
    failed = False
    for path in sorted(folder.glob("*.onnx")):
        error = largest_error(path)
        failed |= not error <= TOLERANCES[Path(path.stem).suffix]
        print(f"{path.stem:<32}{error:.1e}")
    sys.exit(failed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
