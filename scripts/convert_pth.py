#!/usr/bin/env python3
"""Converts the weights in a PyTorch .pth file to safetensors, for `--weights`. Needs torch and safetensors."""

import argparse
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

# Where training scripts usually keep the weights, and what DataParallel and torch.compile put before their names.
USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
WRAPPERS = ("module.", "_orig_mod.")


def is_state_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and len(value) > 0 and all(map(torch.is_tensor, value.values()))


def find_weights(saved: Any, key: str | None) -> dict[str, torch.Tensor]:
    if key is None and is_state_dict(saved):
        return dict(saved)
    found = [name for name, value in saved.items() if is_state_dict(value)] if isinstance(saved, Mapping) else []
    for name in USUAL_KEYS if key is None else (key,):
        if name in found:
            return dict(saved[name])
    raise ValueError(f"choose the weights with --key, from {found}" if found else "it holds no state dict")


def unwrapped(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    for prefix in WRAPPERS:
        if all(name.startswith(prefix) for name in weights):
            return unwrapped({name.removeprefix(prefix): tensor for name, tensor in weights.items()})
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--key", help="the entry that holds the weights, such as model_ema")
    args = parser.parse_args()
    if args.target.exists():
        sys.exit(f"{args.target}: already exists")
    try:
        # Anything but plain data could run code as it loads. torchvision's training script saves its arguments.
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = torch.load(args.source, map_location="cpu", weights_only=True)
        weights = unwrapped(find_weights(saved, args.key))
    except pickle.UnpicklingError:
        sys.exit(f"{args.source}: is damaged, or holds Python objects. Save model.state_dict() instead")
    except (OSError, EOFError, RuntimeError, ValueError) as problem:
        sys.exit(f"{args.source}: {problem}")
    # Copies, since safetensors refuses tensors that share memory. Halftone has no FP64.
    plain = {name: each.float() if each.dtype == torch.float64 else each for name, each in weights.items()}
    save_file({name: each.detach().contiguous().clone() for name, each in plain.items()}, args.target)
    print(f"Wrote {len(plain)} tensors to {args.target}")


if __name__ == "__main__":
    main()
