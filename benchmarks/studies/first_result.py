"""The time from the start of a process to its first attention result, beside FlashInfer's.

    python -m benchmarks.studies.first_result artifacts

Needs a GPU and PyTorch, and for FlashInfer's rows that package and nvcc. The call is one decode
step with SmolLM2-135M's heads. Each process also checks its result, after the clock has stopped.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Q_HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE, PAGES = 9, 3, 64, 16, 64
MOST_ERROR = 0.01  # ‖out − exact‖ / ‖exact‖
DEVICE = "cuda"


def ours(q: Any, k_cache: Any, v_cache: Any, pages: Any) -> Any:
    import cubinet

    seq_lens = pages.new_tensor([PAGES * PAGE_SIZE])
    return cubinet.decode_attention(q, k_cache, v_cache, seq_lens, page_table=pages[None])


def flashinfer(q: Any, k_cache: Any, v_cache: Any, pages: Any) -> Any:
    """With its default choice of kernel."""
    import torch
    from flashinfer import BatchDecodeWithPagedKVCacheWrapper

    wrapper = BatchDecodeWithPagedKVCacheWrapper(q.new_zeros(128 << 20, dtype=torch.uint8), "NHD")
    table = pages.new_tensor([0, PAGES]), pages, pages.new_tensor([PAGE_SIZE])
    wrapper.plan(*table, Q_HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE, q_data_type=q.dtype)
    return wrapper.run(q, (k_cache, v_cache))


CONTENDERS = {"nothing": None, "cubinet": ours, "FlashInfer": flashinfer}


def first_result(contender: str) -> float:
    """The time at which it is on the host, by the clock that all processes share."""
    import torch

    cache = PAGES, PAGE_SIZE, KV_HEADS, HEAD_DIM
    on_host = [torch.randn(shape).bfloat16() for shape in ((1, Q_HEADS, HEAD_DIM), cache, cache)]
    arrays = [array.to(DEVICE) for array in (*on_host, torch.arange(PAGES, dtype=torch.int32))]
    attend = CONTENDERS[contender]
    out = (attend(*arrays) if attend else arrays[0]).cpu()
    end = time.monotonic()

    q, k, v = (array.flatten(0, -3).transpose(0, 1).double() for array in on_host)
    exact = torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)[:, 0]
    if attend and not (out[0] - exact).norm() <= MOST_ERROR * exact.norm():
        sys.exit(f"{contender}'s result is wrong")
    return end


def seconds(contender: str, **environment: str) -> float:
    command = [sys.executable, "-m", "benchmarks.studies.first_result", "--child", contender]
    start = time.monotonic()
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    return float(output.split()[-1]) - start


def flashinfer_seconds() -> tuple[float, float]:
    """With an empty JIT cache, and then with what that process left in it."""
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (seconds("FlashInfer", FLASHINFER_WORKSPACE_BASE=cache) for _ in range(2))
        if not any(Path(cache).rglob("*.so")):
            sys.exit("FlashInfer compiled nothing: uninstall its packages of built kernels")
    return cold, warm


def report(catalog: str, repeats: int) -> None:
    def show(title: str, times: Any) -> None:
        spread = f"{min(times):.2f} to {max(times):.2f} in {len(times)} processes"
        print(f"{title:36} {statistics.median(times):6.2f} s  ({spread})", flush=True)

    for title, contender in ("PyTorch and the inputs alone", "nothing"), ("cubinet", "cubinet"):
        times = [seconds(contender, CUBINET_CATALOG=catalog) for _ in range(1 + repeats)]
        show(title, times[1:])  # the first reads its files from disk
    if importlib.util.find_spec("flashinfer") is None:
        print("FlashInfer is not installed")
        return
    _, *pairs = (flashinfer_seconds() for _ in range(1 + repeats))
    cold, warm = zip(*pairs, strict=True)
    show("FlashInfer, compiling", cold)
    show("FlashInfer, from its JIT cache", warm)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", nargs="?", default="artifacts")
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=3)
    parser.add_argument("--child", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(first_result(options.child))
    else:
        report(options.catalog, options.repeats)
