import pytest

from .on_fake import Driver, Pair


@pytest.fixture
def driver():
    fake = Driver()
    fake.use_device(0)
    return fake


@pytest.fixture
def pair_of(cubinet, driver, open_folder):
    """From a frozen library, its compiled code and its catalog's folder."""
    pairs = []

    def pair(frozen, code, folder, *, load=True):
        pairs.append(Pair(frozen, code, cubinet, driver, open_folder(folder)))
        assert not load or pairs[-1].exported.load() == 0
        return pairs[-1]

    yield pair
    for each in pairs:
        each.bridge.pointer.value = None
