"""list, verify, doctor and new, the choice of compiler, and what the terminal shows."""

import json
import os
import pty
import sys
from contextlib import suppress

import pytest

import cubinet
from cubinet_build.compile import compilers
from cubinet_build.driver import Device
from cubinet_build.errors import BuildError

from ..project import COMMAND, NVCC, QUICKEST, name, needs_nvcc, needs_nvrtc, snapshot

# Runs the command, and ends it at any attempt to write a file, start a program or use the network.
CONFINED = """
import os, sys
def hook(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "subprocess.Popen") or event.startswith("socket."):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(3)
sys.addaudithook(hook)
import cubinet
assert cubinet.Catalog.open("artifacts").supports("tiny", {}, arch="sm_80")
from cubinet_build.cli import main
main()
"""


def test_list_gives_sizes_and_resources(built):
    heading, first, _, total = built.run("list", "artifacts").stdout.splitlines()
    assert heading.split()[:3] == ["family", "axes", "arch"]
    assert first.split()[:3] == ["tiny", "width=1,dtype=bf16", "sm_80"]
    assert total.startswith("2 variants")

    listing = json.loads(built.run("list", "artifacts", "--json").stdout)
    sizes = [(built.catalog / variant["path"]).stat().st_size for variant in listing["variants"]]
    assert [variant["size"] for variant in listing["variants"]] == sizes
    assert listing["size"] == sum(sizes)
    assert listing["variants"][0]["kernels"][0]["threads"] == 32


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("list artifacts", "2 variants"),
        ("verify artifacts", "2 variants"),
        ("check artifacts --model m.json --arch 80", "covers 1 of 1"),
    ],
)
def test_reading_a_catalog_needs_no_disk_compiler_or_network(built, arguments, expected):
    hook = "model_needs = lambda model: [(*model.layers, {}, 'prefill', 'decode')]"
    built.write("kernels/tiny/hooks.py", hook)
    built.write("m.json", '{"alibi": true}')
    built.environment |= {"PATH": "", "HOME": "/nonexistent"}
    result = built.execute([sys.executable, "-B", "-c", CONFINED, *arguments.split()])
    assert expected in result.stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda cubin: cubin[:99] + bytes([cubin[99] ^ 1]) + cubin[100:], "its digest"),
        (lambda cubin: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_verify_names_a_damaged_cubin(built, damage, message):
    built.cubin(1).write_bytes(damage(built.cubin(1).read_bytes()))
    output = built.run("verify", "artifacts", status=1).stdout
    assert message in output
    assert name(2) in output
    assert name(1) not in output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"threads": 32', '"threads": 64', "fill's threads: the manifest says 64"),
        ('"offset": 8', '"offset": 12', "fill's parameters"),
        ('"registers": ', '"registers": 1', "fill's registers"),
        ('"arch": "sm_80"', '"arch": "sm_86"', f"was built as {name(1)}"),
        ('"width": 1,', '"width": 3,', f"was built as {name(1)}"),
        ('"dtype": "bf16"}, "arch"', '"dtype": "fp16"}, "arch"', f"was built as {name(1)}"),
        ('"tiny"', '"other"', f"was built as {name(1)}"),
        ('"interface": 1', '"interface": 2', "was built with interface 1, not 2"),
        ('"name": "fill"', '"name": "pour"', "kernels"),
    ],
)
def test_verify_holds_the_manifest_to_the_elf(built, old, new, message):
    built.edit("artifacts/catalog.json", old, new)
    assert message in built.run("verify", "artifacts", status=1).stdout


def test_the_loader_refuses_a_variant_whose_axes_were_edited(built, command, monkeypatch):
    built.edit("artifacts/catalog.json", '"width": 1,', '"width": 3,')
    catalog = cubinet.Catalog.open(built.catalog)
    a100 = Device(0, (8, 0), 108, 163 << 10, 13_000)
    monkeypatch.setattr("cubinet._loader.catalog.device_info", lambda ordinal: a100)
    with pytest.raises(cubinet.CatalogError, match=f"was built as {name(1)}"):
        catalog.kernel("tiny", {"width": 3}, device=0)
    for line in "merge artifacts -o joined", "pack artifacts":
        assert "catalog.json was edited" in command(built, line, status=1).stderr


def test_nvidias_tools_read_a_labelled_cubin(built, machine_code):
    assert "fill" in machine_code(built.cubin())


def test_verify_enforces_budgets_to_the_byte(built):
    size = built.cubin().stat().st_size
    budgets = f"[budgets]\ncubin_bytes = {size}\nspill_bytes = 0\nregisters = 99\n[build]"
    built.edit("cubinet.toml", "[build]", budgets)
    built.build()
    built.run("verify", "artifacts")

    tighter = f'"cubin_bytes": {size - 1}, "catalog_bytes": {size}'
    built.edit("artifacts/catalog.json", f'"cubin_bytes": {size}', tighter)
    built.edit("artifacts/catalog.json", '"registers": 99', '"registers": 1')
    output = built.run("verify", "artifacts", status=1).stdout
    for budget in ("cubin_bytes", "catalog_bytes", "registers"):
        assert f"over budget: {budget}" in output


def test_verify_run_does_not_pass_without_a_gpu(built):
    built.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert "no GPU" in built.run("verify", "artifacts", "--run", status=1).stderr


def test_a_folder_that_is_no_catalog_is_named(project):
    assert "kernels is not a catalog" in project.run("list", "kernels", status=1).stderr
    assert "does not exist" in project.run("verify", "nowhere", status=2).stderr


def test_progress_is_plain_lines_in_a_log_and_a_bar_on_a_terminal(project):
    first, *lines = project.build("-j", "1").stderr.splitlines()
    assert first.startswith(f"2 variants with {QUICKEST} ")
    assert lines == [f"[1/2] {name(1)}", f"[2/2] {name(2)}"]

    screen, terminal = pty.openpty()
    project.environment["TERM"] = "xterm"
    build = project.start([*COMMAND, "build", "--add", "tiny:width=3"], stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as file:  # Linux ends it with EIO
        while chunk := file.read(4096):
            shown += chunk
    assert "1 compiled" in build.communicate()[0]
    assert b"0/1" in shown
    assert b"\x1b[" in shown


def test_with_no_compiler_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(compilers, "package_version", lambda name: None)
    for variable in ("PATH", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.setenv(variable, "")
    with pytest.raises(BuildError, match=r"(?s)cubinet\[cu13\].*cubinet\[cu12\]"):
        compilers.find_compiler()


@needs_nvcc
@needs_nvrtc
@pytest.mark.parametrize(("bindings", "kind"), [("12.9.2", "nvrtc"), ("13.0.1", "nvcc")])
def test_the_default_compiler_follows_the_installed_extra(monkeypatch, bindings, kind):
    real = compilers.package_version
    monkeypatch.setattr(
        compilers, "package_version", lambda name: bindings if "bindings" in name else real(name)
    )
    assert compilers.find_compiler().kind == kind


@needs_nvcc
@needs_nvrtc
def test_without_gcc_nvcc_says_so_and_nvrtc_builds(project):
    project.environment["PATH"] = str(project.folder)
    project.environment.pop("NVCC_CCBIN", None)
    assert "nvcc needs gcc" in project.build(compiler=NVCC.program, status=1).stderr
    assert "2 compiled" in project.build(compiler="nvrtc").stdout


def test_a_wrong_compiler_is_named(project):
    assert "'nvc' is not nvcc" in project.build(compiler="nvc", status=2).stderr
    assert "is not nvcc" in project.build(compiler=sys.executable, status=1).stderr


def test_doctor_reports_compilers_cache_driver_and_catalog(built):
    built.environment["CUBINET_CATALOG"] = str(built.catalog)
    lines = {line.split()[1]: line for line in built.run("doctor").stdout.splitlines()}
    assert lines[QUICKEST].startswith("ok")
    assert str(built.cache) in lines["cache"]
    assert "driver" in lines
    assert "2 variants" in lines["catalog"]


def test_help_lists_every_command(project):
    commands = project.run("--help").stdout.partition("Commands:\n")[2].splitlines()
    names = [line.split()[0] for line in commands]
    assert " ".join(names) == (
        "bench build cache check diff doctor export list merge new pack rebuild report verify"
    )


def test_a_new_family_builds_alone_and_with_ours(project):
    (project.folder / "cubinet.toml").unlink()
    project.run("new", "norm")
    assert "4 variants" in project.build("--templates", "norm").stdout
    project.write("both.toml", "archs = [75]\n[[norm]]\n[[memory_floor]]")
    project.build("both.toml", "--templates", "norm")
    assert [v["family"] for v in project.manifest()["variants"]] == ["memory_floor", "norm"]


def test_new_overwrites_nothing_and_refuses_unusable_names(project):
    before = snapshot(project.folder)
    assert "already there" in project.run("new", "kernels/tiny", status=1).stderr
    assert "letters, digits" in project.run("new", "my-kernel", status=2).stderr
    assert "reserved" in project.run("new", "decode_attention", status=2).stderr
    assert snapshot(project.folder) == before
