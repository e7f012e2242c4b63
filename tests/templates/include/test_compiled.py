"""What needs no GPU: every primitive assembles with both compilers, and misuse does not."""

import functools
import re
import subprocess
import sys
from collections import Counter

import pytest

from cubinet_build.compile.compilers import find_nvcc, find_nvrtc
from tests.support.catalogs import matrix_text

from .matrices import FAMILIES, HEADERS

TENSOR_COPIES = [f"{name}.{rank}D" for name in ("UTMALDG", "UTMASTG") for rank in range(1, 6)]
LOADS = [f"LDSM.16.{order}88{count}" for order in ("M", "MT") for count in ("", ".2", ".4")]
STORES = [name.replace("LDSM", "STSM") for name in LOADS]
PRODUCTS = ["HMMA.16816.F32", "HMMA.16816.F32.BF16", "HMMA.1688.F32.TF32"]
WIDTHS = [8, 16, 32, 64, 80, 96, 128, 192, 256]

# A variant, instructions that it must hold, and parts of names that it must not.
SAMPLE = [
    ("copies", "sm_75", {}, ["STS.128"], ["LDGSTS"]),
    ("copies", "sm_80", {}, ["LDGSTS.E", "LDGSTS.E.64", "LDGSTS.E.BYPASS.LTC256B.128"], []),
    ("copies", "sm_90a", {}, ["LDGSTS.E.BYPASS.128", "LDG.E.128.STRONG.GPU", "ACQBULK"], []),
    ("copies", "sm_90a", {"form": "synchronous"}, ["STS.128"], ["LDGSTS"]),
    ("copies", "sm_120", {}, ["LDGSTS.E.BYPASS.128", "ACQBULK"], []),
    ("numbers", "sm_75", {}, ["MUFU.EX2", "MUFU.RCP"], ["E4M3"]),
    ("numbers", "sm_80", {}, ["MUFU.EX2", "MUFU.RCP"], ["E4M3"]),
    ("numbers", "sm_90a", {}, ["F2FP.F16.E4M3.UNPACK_B"], []),
    ("numbers", "sm_90a", {"form": "portable"}, ["MUFU.EX2"], ["E4M3"]),
    ("fragments", "sm_75", {"swizzle": 32}, [*LOADS, "MOVM.16.MT88"], []),
    ("fragments", "sm_80", {"swizzle": 64}, LOADS + PRODUCTS, []),
    ("fragments", "sm_90a", {"swizzle": 128}, LOADS + STORES + PRODUCTS, []),
    (
        "barriers",
        "sm_90-portable",
        {"scope": "block"},
        ["STAS", "STAS.64", "STAS.128", "UBLKCP.S.S"],
        [],
    ),
    ("barriers", "sm_100", {"scope": "cluster"}, ["STAS.128", "UCGABAR_WAIT"], []),
    ("bulk", "sm_90a", {"hint": "evict_first"}, [*TENSOR_COPIES, "UBLKCP.S.G", "UBLKCP.G.S"], []),
    (
        "bulk",
        "sm_120",
        {"hint": "none"},
        [*TENSOR_COPIES, "UBLKPF.L2", "UTMACCTL.PF"],
        [],
    ),
]

# Each shared attention header, and an instruction that its use must leave in the kernel.
ATTENTION = {
    "combine": "LDG.E.128.STRONG.GPU",
    "indexing": "MUFU.RCP",
    "mask": "POPC",
    "packed_queries": "REDUX.MIN.S32",
    "paged_cache": "LDGSTS.E",
    "partial_result": "SHFL.BFLY",
    "query_range": "SHFL.BFLY",
    "rotary": "LDG.E.U16",
    "scheduler": "ATOMG.E.INC.STRONG.GPU",
    "scratch": "STG.E.128.STRONG.GPU",
    "segment": "ATOMG.E.INC.STRONG.GPU",
    "softmax": "MUFU.LG2",
    "tile_address": "LOP3.LUT",
    "vector": "STG.E.128",
}


@pytest.fixture(scope="module", params=[pytest.param("nvcc", marks=pytest.mark.slow), "nvrtc"])
def compiler(request):
    if not {"nvcc": find_nvcc, "nvrtc": find_nvrtc}[request.param]():
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture(scope="module")
def disassemble(build_catalog, compiler, machine_code):
    @functools.cache
    def build_and_disassemble(family, arch, **axes):
        folder = build_catalog(
            matrix_text(arch, {family: [axes]}), templates=FAMILIES, compiler=compiler
        )
        (cubin,) = folder.glob("cubins/*.cubin")
        return machine_code(cubin)

    return build_and_disassemble


def instructions(listing):
    return Counter(re.findall(r"\*/\s+(?:@!?\w+ )?([A-Z][\w.]*)", listing))


@pytest.mark.parametrize(
    ("family", "arch", "axes", "present", "absent"),
    SAMPLE,
    ids=["-".join([family, arch, *map(str, axes.values())]) for family, arch, axes, *_ in SAMPLE],
)
def test_primitives_become_their_instructions(disassemble, family, arch, axes, present, absent):
    found = instructions(disassemble(family, arch, **axes))
    assert not set(present) - set(found)
    assert not [name for name in found for part in absent if part in name]


def test_wgmmas_of_every_width_stay_asynchronous(disassemble, compiler):
    dtype, suffix = ("bf16", ".BF16") if compiler == "nvcc" else ("fp16", "")
    listing = disassemble("warpgroups", "sm_90a", dtype=dtype)
    found = instructions(listing)
    forms, steps = 6, 5
    assert [found[f"HGMMA.64x{n}x16.F32{suffix}"] for n in WIDTHS] == [forms * steps] * len(WIDTHS)
    # ptxas waits after every one if it thinks that their registers are touched meanwhile.
    assert found["WARPGROUP.DEPBAR.LE"] <= forms * len(WIDTHS)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_120"])
def test_a_copy_keeps_its_cache_policy(disassemble, arch):
    """A policy is an aligned pair of registers. Where ptxas loses it, it names the odd UR1."""
    registers = re.findall(r"LDGSTS.*desc\[UR(\d+)\]", disassemble("copies", arch))
    assert registers
    assert all(int(register) % 2 == 0 for register in registers)


@pytest.mark.parametrize("header", sorted(path.stem for path in HEADERS.glob("attention/*.cuh")))
def test_an_attention_header_needs_nothing_of_decode(disassemble, compiler, header):
    arch = "sm_90a" if compiler == "nvcc" else "sm_80"
    assert ATTENTION[header] in instructions(disassemble("attention", arch, header=header))


def test_each_misuse_is_refused_with_its_message(compiler, tmp_path):
    output = ""
    for arch, mistakes in [("sm_90a", "arguments"), ("sm_75", "target")]:
        (tmp_path / "cubinet.toml").write_text(
            matrix_text(arch, {"misuse": [{"mistakes": mistakes}]})
        )
        command = [sys.executable, "-m", "cubinet_build", "build", "--templates", FAMILIES]
        command += ["--compiler", compiler, "--cache", "cache"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 1
        output += result.stderr

    source = "".join(header.read_text() for header in HEADERS.rglob("*.cuh"))
    messages = set(re.findall(r'static_assert\([^"]*"([^"]+)"\)', source))
    refused = set(re.findall(r'static assertion failed with "([^"]+)"', output))
    assert messages - refused == {"cubinet needs a 64-bit long", "a split's number must fit a byte"}


def test_the_headers_include_only_each_other():
    headers = list(HEADERS.rglob("*.cuh"))
    included = re.findall(r"#\s*include\s*(\S+)", "".join(path.read_text() for path in headers))
    assert included
    assert set(included) <= {f"<cubinet/{path.relative_to(HEADERS)}>" for path in headers}
