"""`pytest --cubinet-catalog`, run as a user's CI would."""

import pytest

from ..project import name

OPTION = ("--cubinet-catalog", "artifacts")
OWN_TESTS = """
def test_catalog(cubinet_catalog):
    assert cubinet_catalog.supports("tiny", {"width": 2}, arch="sm_86")

def test_variant(cubinet_variant):
    assert cubinet_variant["kernels"][0]["threads"] == 32
"""


def test_each_variant_gets_a_test_beside_the_users_own(built):
    built.write("test_own.py", OWN_TESTS)
    output = built.pytest(*OPTION, "-v")
    assert "5 passed" in output
    assert f"cubinet::{name(2)} PASSED" in output
    assert "cubinet: 2 not run on a GPU" in output
    assert "5 passed" in built.pytest(*OPTION, "-n", "2")
    assert "2 skipped" in built.pytest()


def test_a_damaged_cubin_and_a_broken_budget_fail_their_own_tests(built):
    built.edit("artifacts/catalog.json", '"budgets": {}', '"budgets": {"catalog_bytes": 1}')
    built.cubin(1).write_bytes(b"rot")
    output = built.pytest(*OPTION, status=1)
    assert "2 failed, 1 passed" in output
    assert f"FAILED cubinet::{name(2)}" in output
    assert "does not match its digest" in output
    assert "over budget: catalog_bytes" in output


def test_a_missing_catalog_is_a_usage_error(project):
    assert "passed" not in project.pytest(*OPTION, status=pytest.ExitCode.USAGE_ERROR)


@pytest.mark.gpu
def test_on_a_gpu_a_new_family_passes_and_a_wrong_kernel_fails(project, gpu_arch):
    project.run("new", "twice")
    project.write("cubinet.toml", f'archs = "{gpu_arch}"\nbuild.templates = "twice"\n[[twice]]')
    project.write(
        "test_own.py", "def test(cubinet_gpu): assert cubinet_gpu.array([3]).numpy() == 3"
    )
    project.build()
    output = project.pytest(*OPTION, "test_own.py")
    assert "2 passed" in output
    assert "not run" not in output

    project.edit("twice/kernel.cuh", "factor * x[i]", "factor + x[i]")
    project.build()
    assert "1000 elements: error" in project.pytest(*OPTION, "test_own.py", status=1)
    assert "1 failed" in project.run("verify", "artifacts", "--run", status=1).stdout
