#!/usr/bin/env python3
"""PyTorch's fastest FP16 inference of ResNet-50, beside `halftone bench resnet50 --inference`.

The model is in half precision and channels-last, compiled with its weights frozen, which folds the norms, and replayed
as one CUDA graph on images that are already on the GPU. Prints a line of JSON for each batch size: `latency_ms` is the
median of a call with the wait for its result, and `ms` that of calls which follow each other.
"""

import argparse
import json
import statistics
import time

import torch
import torchvision
from torch_baseline import images, median_ms


@torch.no_grad()
def measure(batch: int) -> dict[str, object]:
    with torch.device("cuda"):
        model = torchvision.models.resnet50().eval().half().to(memory_format=torch.channels_last)
        x = images(batch, 224, mixed=True).half()
    compiled = torch.compile(model, dynamic=False, options={"freezing": True})
    for _ in range(5):
        compiled(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        compiled(x)
    latencies = []
    for _ in range(50):
        torch.cuda.synchronize()
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        latencies.append(1000 * (time.perf_counter() - start))
    times = {"latency_ms": round(statistics.median(latencies), 3), "ms": median_ms(graph.replay)}
    return {"batch_size": batch, **times, "gpu": torch.cuda.get_device_name(), "torch": torch.__version__}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", nargs="*", type=int, default=[1, 256])
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    for batch in parser.parse_args().batches:
        print(json.dumps(measure(batch)), flush=True)


if __name__ == "__main__":
    main()
