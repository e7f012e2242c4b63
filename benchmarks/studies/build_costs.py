"""What building and opening catalogs costs: for one model, from a warm cache, and at scale.

    python -m benchmarks.studies.build_costs [--shared-cache URL] [--compiler NAME]

Needs a compiler and no GPU. The shared cache is a temporary folder unless a URL is given.
"""

import argparse
import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from cubinet._format.cubin_label import labelled
from cubinet._format.manifest import CUBIN_FOLDER, MANIFEST_NAME, Manifest
from cubinet._format.manifest_file import manifest_bytes, read_manifest
from cubinet_build.compile.cache import Cache, Entry, Headers, recipe_for
from cubinet_build.compile.compilation import compile_unit, linked_folders
from cubinet_build.compile.compilers import find_compiler
from cubinet_build.compile.cubin import read_elf, read_usage
from cubinet_build.compile.processes import Processes
from cubinet_build.compile.stores import open_store
from cubinet_build.pipeline.build import unit_for
from cubinet_build.pipeline.plan import Request, make_plan

SIZES = (1_000, 10_000)
REPEATS = 3
CUBIN_BYTES = 4_000  # of a stand-in; 10,000 real attention cubins would take gigabytes
LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "torch_dtype": "bfloat16",
}
OPEN = """
import sys, time, cubinet
def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before, start = peak(), time.perf_counter()
cubinet.Catalog.open(sys.argv[1])
print((time.perf_counter() - start) * 1e3, (peak() - before) * 1024 / 1e6)
"""
TEMPLATE = """// {{ number }}
#include <cubinet/launch.cuh>
extern "C" __global__ void idle() {}
CUBINET_LAUNCH(idle, .threads = 32);
"""


def seconds(*arguments: object, repeats: int = REPEATS) -> float:
    command = [sys.executable, "-m", "cubinet_build", *map(str, arguments)]
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = subprocess.run(command, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if result.returncode or "warning: cannot" in result.stderr:  # a cache that did not work
            sys.exit(result.stderr or result.stdout)
    return statistics.median(times)


def multiplied(manifest: Manifest, count: int, folder: Path) -> Path:
    """`count` copies of the first variant's entry, each with a small stand-in for its cubin.

    The stand-ins have the right digests and labels, which is all that `diff` reads of them.
    """
    model = manifest.variants[0]
    interface = manifest.families[model.family].interface
    code = folder.name.encode().ljust(CUBIN_BYTES)
    (folder / CUBIN_FOLDER).mkdir(parents=True)
    variants = []
    for number in range(count):
        axes = {**model.axes, next(iter(model.axes)): number}
        cubin = labelled(code, model.family, interface, axes, model.arch)
        digest = hashlib.sha256(cubin).hexdigest()
        variants.append(replace(model, axes=axes, digest=digest, size=len(cubin)))
        (folder / variants[-1].path).write_bytes(cubin)
    manifest = replace(manifest, variants=tuple(variants))
    (folder / MANIFEST_NAME).write_bytes(manifest_bytes(manifest))
    return folder


def idle_build_and_check(count: int, folder: Path, compiler_name: str) -> tuple[float, float]:
    """The variants' sources differ only in a comment, so one compilation can fill the cache."""
    (folder / "idle").mkdir(parents=True)
    values = [*range(count)]
    family = f'[axes.number]\nvalues = {values}\n[[kernels]]\nname = "idle"\n'
    (folder / "idle/family.toml").write_text(family)
    (folder / "idle/kernel.cu.j2").write_text(TEMPLATE)
    matrix = folder / "cubinet.toml"
    matrix.write_text(f'archs = 80\n[build]\ntemplates = "idle"\n[[idle]]\nnumber = {values}\n')

    compiler = find_compiler(compiler_name)
    jobs = make_plan(Request(folder, matrix)).jobs
    time.sleep(0.1)  # the cache distrusts files that are as new as the compilation
    compiled = compile_unit(unit_for(jobs[0]), compiler, Processes())
    entry = Entry(compiled.cubin, read_elf(compiled.cubin), read_usage(compiled.log))
    headers = Headers(linked_folders(unit_for(jobs[0]), compiler))
    cache = Cache([open_store(str(folder / "cache"), writable=True, warn=print)])
    for job in jobs:
        cache.store(job.name, recipe_for(unit_for(job), compiler), headers, compiled, entry)
    options = ["-o", folder / "out", "--cache", folder / "cache", "--compiler", compiler_name]
    return seconds("build", matrix, *options), seconds("check", folder / "out", matrix)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared-cache", metavar="URL")
    parser.add_argument("--compiler", default="nvcc")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        build = ["build", "--compiler", options.compiler, "-j2"]

        (work / "config.json").write_text(json.dumps(LLAMA_8B))
        llama = work / "llama"
        model = [*build, "--model", work, "--arch", "90a"]
        cold = seconds(*model, "-o", llama, "--cache", work / "cold", repeats=1)
        manifest = read_manifest(llama)
        size = sum(path.stat().st_size for path in llama.rglob("*.*"))
        print(
            f"Llama-3.1-8B for sm_90a, {len(manifest.variants)} variants and {size / 1e3:.0f} kB, "
            f"cold cache: {cold:.1f} s"
        )

        shared = [*model, "--cache", options.shared_cache or work / "shared"]
        seconds(*shared, "--cache", work / "cold", "-o", llama, repeats=1)  # uploads
        warm = statistics.median(
            seconds(*shared, "-o", work / f"warm{run}", repeats=1) for run in range(REPEATS)
        )
        print(f"the same, all from the shared cache: {warm:.1f} s")

        decode = tuple(v for v in manifest.variants if v.family == "decode_attention")
        manifest = replace(manifest, variants=decode)
        for count in SIZES:
            old, new = (multiplied(manifest, count, work / f"{n}{count}") for n in "ab")
            runs = [subprocess.check_output([sys.executable, "-c", OPEN, old]) for _ in range(5)]
            opening, memory = sorted(tuple(map(float, run.split())) for run in runs)[2]
            diff = seconds("diff", old, new, "--fail-on", "damaged")
            idle, check = idle_build_and_check(count, work / f"idle{count}", options.compiler)
            print(
                f"{count:,} variants: Catalog.open {opening:.0f} ms and {memory:.0f} MB, "
                f"list {seconds('list', old):.2f} s, diff {diff:.2f} s, "
                f"idle build {idle:.2f} s, check {check:.2f} s"
            )


if __name__ == "__main__":
    main()
