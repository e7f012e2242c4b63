"""An installation without the `build` extra, as a server has."""

import re
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import cubinet
from cubinet_build.requirements import TOOL_MODULES
from tests.support.paths import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
ADVICE = "Install cubinet with the extra `build`"


def names(requirements):
    return {Requirement(text).name for text in requirements}


def without(project, *modules):
    """Makes the project's processes unable to import or to find these modules."""
    project.write(
        "site/sitecustomize.py", f"import sys\nsys.modules.update(dict.fromkeys({modules}))"
    )
    project.environment["PYTHONPATH"] += f":{project.folder / 'site'}"


def test_the_runtime_requires_only_the_bindings_and_every_documented_extra_the_tool():
    assert names(PROJECT["dependencies"]) == {"cuda-bindings"}
    for extra in ("cu12", "cu13", "dask", "hub", "s3"):
        assert "cubinet[build]" in EXTRAS[extra]
    installed = metadata.packages_distributions()
    assert {canonicalize_name(installed[m][0]) for m in TOOL_MODULES} == names(EXTRAS["build"])


@pytest.mark.parametrize("absent", [TOOL_MODULES, ["msgspec"], ["elftools"]])
def test_the_command_says_what_to_install(built, absent):
    without(built, *absent)
    errors = built.run("verify", "artifacts", status=1).stderr
    assert re.match(f"Error: cubinet's build tool needs {absent[0]}.*{ADVICE}", errors)


@pytest.mark.parametrize("absent", [(), TOOL_MODULES])
def test_the_version_needs_none_of_the_tools_packages(project, absent):
    without(project, *absent)
    assert project.run("--version").stdout == f"cubinet {cubinet.__version__}\n"


def test_the_runtime_works_and_the_pytest_plugin_is_harmless(built):
    without(built, *{*TOOL_MODULES} - {"packaging"})  # pytest itself needs that one
    ask = "import cubinet; print(cubinet.Catalog.open('artifacts').supports('tiny', {}, 'a100'))"
    assert built.execute([sys.executable, "-c", ask]).stdout == "True\n"

    built.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    built.write("test_own.py", "def test_one(): pass\ndef test_each(cubinet_variant): pass\n")
    assert "1 passed, 1 skipped" in built.pytest()
    command = [sys.executable, "-m", "pytest", "-p", "cubinet_build.pytest_plugin"]
    result = built.execute([*command, "--cubinet-catalog=artifacts"], status=4)
    assert ADVICE in result.stderr
