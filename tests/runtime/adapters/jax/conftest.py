"""On the CPU, XLA calls the real handler, and only its stream is made up."""

import importlib
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

try:
    import jax
except ImportError:
    pass
else:
    jax.config.update("jax_num_cpu_devices", 2)

_serial_numbers = itertools.count()


@pytest.fixture
def place(device, monkeypatch):
    """Makes the test's device JAX's default, and puts a call's NumPy arrays there."""
    try:
        target = jax.devices(device)[0]
    except RuntimeError:
        pytest.skip("needs JAX's build for CUDA")
    if device == "cpu":
        monkeypatch.setattr("cubinet._jax.eager._is_on_gpu", lambda array: True)
        monkeypatch.setattr("cubinet._jax.eager._wait_for_kernel", lambda device: None)
        monkeypatch.setattr("cubinet._jax.traced._local_gpus", list)
        monkeypatch.setattr("cubinet._jax.xla_ffi.CallFrame.stream", lambda frame: 0)
    with jax.default_device(target):
        yield lambda call: {
            name: jax.numpy.array(value) if isinstance(value, np.ndarray) else value
            for name, value in call.items()
            if name not in ("out", "lse_out")
        }


@pytest.fixture
def on_fake_driver(fake_runtime, driver, catalog_dir):
    """The adapter of the runtime on the fake driver, where each CPU device stands for a GPU."""

    def load(module):
        return importlib.import_module(f"{fake_runtime.__name__}.{module}")

    driver.capabilities *= 2
    streams = {}
    for device in 1, 0:
        driver.use_device(device)
        streams[device] = driver.new_stream()
    load("_jax.custom_call").TARGET += f"_{next(_serial_numbers)}"  # XLA takes a name only once
    load("_jax.eager")._is_on_gpu = lambda array: True
    load("_jax.traced")._local_gpus = lambda: [0, 1]
    load("_jax.xla_ffi").CallFrame.stream = lambda frame: streams[frame.device()]
    catalog = fake_runtime.Catalog.open(catalog_dir)
    return SimpleNamespace(adapter=load("jax"), catalog=catalog, streams=streams)
