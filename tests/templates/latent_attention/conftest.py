import pytest

from cubinet import Catalog

from .family import BY_FAMILY


@pytest.fixture(scope="session")
def catalog(build_variants, arch):
    return Catalog.open(build_variants(arch, BY_FAMILY))
