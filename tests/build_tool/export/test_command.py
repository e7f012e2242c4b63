"""`cubinet export`, the mistakes in a description, and the programs of the example and the docs."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from benchmarks.ops.exported import LAYERS, cuda_headers
from cubinet_build.catalog.wheel import write_wheel
from cubinet_build.cli import main
from cubinet_build.driver import device_info
from tests.support.paths import EXAMPLES, ROOT

from .described import LAYER_VARIANTS
from .on_fake import STUB, WARNINGS

EXAMPLE = EXAMPLES / "export"
PAGE = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
PRELUDE = """\
import cubinet
from cubinet_build.export import *
library, n = Library("lib", gpu="h100", sm_count=132), Size("n", 99)
out, lse = Array("bf16", n, 2, 64), Array("fp32", n, 2)
halves = {"out_a": out, "lse_a": lse, "out_b": out, "lse_b": lse}
def merge(name="merge", **more): library.add(name, cubinet.merge_attention, **halves | more)
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def run(*command, **options):
    return subprocess.check_output([*map(str, command)], text=True, **options)


@pytest.fixture(scope="module")
def folder(build_variants):
    return build_variants("sm_90a", LAYER_VARIANTS)


@pytest.fixture
def export(folder, tmp_path):
    def run_command(text, status=0, catalog=folder):
        (tmp_path / "calls.py").write_text(text, encoding="utf-8")
        line = ["export", catalog, tmp_path / "calls.py", "-o", tmp_path / "out"]
        result = CliRunner().invoke(main, [*map(str, line)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run_command


@pytest.fixture(scope="module")
def on_stub(tmp_path_factory):
    """The environment in which programs link with the stub, and run on it."""
    folder = tmp_path_factory.mktemp("driver")
    run("gcc", "-shared", "-fPIC", "-isystem", cuda_headers(), STUB, "-o", folder / "libcuda.so")
    paths = dict.fromkeys(["LIBRARY_PATH", "LD_LIBRARY_PATH", "CMAKE_LIBRARY_PATH"], str(folder))
    return os.environ | paths


def test_the_files_are_the_same_in_any_process_or_from_a_wheel_and_compile_as_cpp(folder, tmp_path):
    for seed, catalog in ("1", folder), ("2", write_wheel(folder, tmp_path, "c", "1", [])):
        command = sys.executable, "-m", "cubinet_build", "export", catalog, LAYERS
        said = run(*command, "-o", tmp_path / seed, env=os.environ | {"PYTHONHASHSEED": seed})
        assert "11 calls, 11 cubins" in said
    for name in "layers.h", "layers.c":
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()
    run("g++", *WARNINGS, "-fsyntax-only", "-isystem", cuda_headers(), tmp_path / "1" / "layers.c")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "the library lib has no calls"),
        ("del library", "has no Library among its global variables"),
        ("merge(); other = Library('lib', gpu='a100', sm_count=108)", "a second library"),
        ("merge(", "SyntaxError"),
        ("raise SystemExit", "calls.py:7: SystemExit"),
        ("merge('f(); int g')", "calls.py:6: 'f(); int g' cannot name a call"),
        ("merge('load')", "it is taken"),
        ("merge(); merge()", "it is taken"),
        ("Size('class', 4)", "it has a meaning in C or C++"),
        ("Size('größe', 4)", "cannot name a number"),
        ("Size('stream', 4)", "it is taken"),
        (
            "Size('m', 1e6)",
            "calls.py:7: the bounds of m must be integers of 64 bits, not 1000000.0",
        ),
        ("Size('m', 4, least=4)", "m cannot vary from 4 to 4"),
        ("Real('r', least=0, most=float('nan'))", "must be finite numbers"),
        ("Library('../lib', gpu='h100', sm_count=132)", "cannot name a library"),
        ("Library('cuda', gpu='h100', sm_count=132)", "it is taken"),
        ("Library('lib', gpu='h1000', sm_count=132)", "'h1000' is not an architecture"),
        ("Library('lib', gpu='h100', sm_count='132')", "sm_count must be"),
        ("Array('bfloat16', 4)", "dtype must be one of"),
        ("Array('bf16', (4, 4))", "shape must be integers"),
        ("Array('bf16', n / 2)", "shape must be integers"),
        ("Array('bf16', n - 1)", "negative size"),
        ("Array('bf16', 4, 4, strides=[1])", "strides must be 2"),
        ("Array('bf16', max(n, 4))", "is not known until the call"),
        ("library.add('f', print)", "is none of cubinet's"),
        ("merge(stream=0)", "unexpected keyword argument 'stream'"),
        ("merge(out=4)", "out must be given as Array, not int"),
        ("merge(lse_b=out)", "lse_b has dtype bf16, not fp32"),
        ("merge(lse_b=Array('fp32', Size('n', 99), 2))", "'n' cannot name a number of this call"),
        (
            "merge(out_a=(x := Array('fp16', n, 2, 64)), out_b=x)",
            "--add merge_attention:dtype=fp16",
        ),
        ("library.kernel(print)", "write @library.kernel("),
        ("@library.kernel('merge_attention', {'dtype': 'bf16'})\ndef f(facts): pass", "a grid and"),
        (
            "@library.kernel('merge_attention', {'dtype': 'bf16'})\ndef f(_): return 1, {}",
            "missing",
        ),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(export, tmp_path, text, words):
    assert words in export(PRELUDE + text, status=1)
    assert not (tmp_path / "out").exists()


def test_it_tells_of_sizes_within_the_bounds_that_python_refuses(export):
    said = export(PRELUDE + "merge(lse_b=Array('fp32', Size('m', 99), 2))")
    assert re.search(r"Like Python, lib_merge refuses at n=\d+, m=\d+: lse_b has shape", said)


def test_the_pages_descriptions_export(export, build_catalog, tmp_path):
    decode, own_kernel = blocks("python")
    assert decode in (EXAMPLE / "llama.py").read_text()
    example = EXAMPLES / "tma_matmul"
    catalog = build_catalog((example / "cubinet.toml").read_text(), templates=example)
    assert "1 call, 1 cubin" in export(own_kernel, catalog=catalog)
    export(decode)
    declared = blocks("c")[0]
    assert declared in (tmp_path / "out" / "llama.h").read_text()


def cmake_example(folder, build, environment):
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
    program = build / "cubinet"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m cubinet_build "$@"\n')
    program.chmod(0o755)
    options = {
        "CATALOG": folder,
        "CUBINET": program,
        "CUDA_HEADERS": cuda_headers(),
        "CMAKE_C_FLAGS": "-Wall -Wextra -Werror",
    }
    definitions = (f"-D{name}={value}" for name, value in options.items())
    run("cmake", "-S", EXAMPLE, "-B", build, *definitions, env=environment)
    run("cmake", "--build", build, env=environment)
    return run(build / "decode", env=environment)


def test_the_cmake_example_launches(folder, tmp_path, on_stub):
    assert cmake_example(folder, tmp_path, on_stub).startswith("launched 132 blocks of attend")


@pytest.mark.gpu
def test_the_cmake_example_decodes(folder, tmp_path, needs_sm_90a):
    if device_info(0).sm_count != 132:
        pytest.skip("needs a GPU with 132 SMs")
    assert cmake_example(folder, tmp_path, os.environ) == "the means are 2 and 5\n"


def test_the_pages_rust_launches(export, tmp_path, on_stub):
    if not shutil.which("cargo"):
        pytest.skip("needs cargo")
    export(blocks("python")[0])
    crate, (build, binding) = tmp_path / "out", blocks("rust")
    (crate / "src").mkdir()
    (crate / "Cargo.toml").write_text('[package]\nname = "llama"\nedition = "2024"\n')
    (crate / "build.rs").write_text(build)
    (crate / "src" / "lib.rs").write_text(binding)
    shutil.copy(STUB.with_name("main.rs"), crate / "src")
    environment = on_stub | {"CUDA_HEADERS": str(cuda_headers()), "RUSTFLAGS": "-D warnings"}
    launched, refused = run("cargo", "run", "--quiet", cwd=crate, env=environment).splitlines()
    assert launched.startswith("launched 132 blocks of attend")
    assert refused == "llama_decode: width must be from 0 to 8192, not 9000"
