from functools import partial

import pytest

import cubinet

from .family import VARIANTS


@pytest.fixture(scope="session")
def conv_catalog(build_variants, arch):
    return cubinet.Catalog.open(build_variants(arch, VARIANTS))


@pytest.fixture(scope="session")
def conv(conv_catalog):
    return partial(cubinet.causal_conv, catalog=conv_catalog)


@pytest.fixture(scope="session")
def step(conv_catalog):
    return partial(cubinet.causal_conv_step, catalog=conv_catalog)
