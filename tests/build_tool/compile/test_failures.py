"""A compiler that the machine stops is not blamed on something else."""

import resource

import pytest

from ..project import NVCC, needs_nvcc, needs_nvrtc


@pytest.mark.parametrize(
    ("compiler", "limit"),
    [
        pytest.param("nvcc", 1024, marks=needs_nvcc),  # stops even its dry run
        pytest.param("nvcc", 65_536, marks=needs_nvcc),
        pytest.param("nvrtc", 512, marks=needs_nvrtc),
        pytest.param("nvrtc", 2048, marks=needs_nvrtc),
    ],
)
def test_a_limit_on_the_size_of_files_is_named(project, compiler, limit):
    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    project.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    errors = project.build(compiler=compiler, status=1, preexec_fn=restrict).stderr
    assert f"`ulimit -f` allows only {limit:,} bytes" in errors
    assert "needs gcc" not in errors


@needs_nvcc
@pytest.mark.parametrize(
    ("option", "action", "cause"),
    [
        ("--dryrun", "echo 'No space left on device' >&2; exit 1", "No space left"),
        ("-arch*", "kill -KILL $$", "when memory runs out"),
    ],
)
def test_other_causes_are_not_blamed_on_gcc(project, option, action, cause):
    script = f'#!/bin/sh\ncase "$1" in {option}) {action};; esac\nexec "{NVCC.program}" "$@"\n'
    project.write("nvcc", script).chmod(0o755)
    errors = project.build(compiler="./nvcc", status=1).stderr
    assert cause in errors
    assert "needs gcc" not in errors
