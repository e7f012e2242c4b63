"""The studies of what a server installs, and of how soon it has a result."""

import zipfile
from importlib.util import find_spec

import pytest


def write_wheel(folder, name, payload, *requirements):
    info = f"{name}-1.dist-info"
    requires = "".join(f"Requires-Dist: {each}\n" for each in requirements)
    files = {
        f"{name}.py": "#" * payload,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in files))


def test_an_install_counts_the_unpacked_requirements_but_not_pytorch(script, tmp_path):
    write_wheel(tmp_path, "kernels", 300_000, "torch>=2", "helper")
    write_wheel(tmp_path, "helper", 100_000)
    environment = script("studies.installed_bytes").Environment(tmp_path / "venv")
    sizes = environment.install(["--no-index", "--find-links", str(tmp_path), "kernels"])
    assert sizes == pytest.approx({"kernels 1": 300_000, "helper 1": 100_000}, abs=2000)


@pytest.mark.skipif(
    not (find_spec("torch") and find_spec("transformers")), reason="needs PyTorch and transformers"
)
def test_a_first_result_counts_only_if_it_is_right(script, operations, device, monkeypatch):
    study = script("studies.first_result")
    monkeypatch.setattr(study, "DEVICE", device)
    study.first_result("cubinet")
    assert [launch.operation for launch in operations] == ["decode_attention"]
    monkeypatch.setitem(study.CONTENDERS, "cubinet", lambda *arrays: study.ours(*arrays) * 1.05)
    with pytest.raises(SystemExit, match="result is wrong"):
        study.first_result("cubinet")
