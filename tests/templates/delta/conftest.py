from functools import partial

import pytest

import cubinet

from .family import VARIANTS


@pytest.fixture(scope="session")
def bound(build_variants, arch):
    """Gives an operation with its catalog."""

    def bind(family):
        catalog = cubinet.Catalog.open(build_variants(arch, {family: VARIANTS[family]}))
        return partial(getattr(cubinet, family), catalog=catalog)

    return bind


@pytest.fixture(scope="session")
def scan(bound):
    return bound("gated_delta_scan")


@pytest.fixture(scope="session")
def step(bound):
    return bound("gated_delta_step")
