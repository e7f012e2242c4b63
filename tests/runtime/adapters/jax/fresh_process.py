"""Prints the window of each call that XLA makes: `python fresh_process.py CATALOG FOLDER WINDOW…`.

FOLDER has JAX's persistent cache, and the last program of the run before. The process ends while
XLA is still calling the handler.
"""

import pickle
import sys
import threading
from functools import partial
from pathlib import Path

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

import cubinet
import cubinet.jax
from cubinet._calls.operation import OPERATIONS
from cubinet._jax.xla_ffi import CallFrame

catalog_dir, folder, *windows = sys.argv[1:]
saved = Path(folder, "program")
jax.config.update("jax_platforms", "cpu")
q = jax.numpy.zeros((1, 4, 2, 128), "bfloat16")
jax.config.update("jax_compilation_cache_dir", f"{folder}/cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event: "cache_hits" in event and print("cached"))
CallFrame.stream = lambda frame: 0
OPERATIONS["prefill_attention"].call = lambda arguments: print("window", arguments["window"])


def attend(q, **options):
    return cubinet.jax.prefill_attention(q, q, q, **options)


earlier = saved.exists() and deserialize_and_load(*pickle.loads(saved.read_bytes()))
if earlier:
    try:
        earlier(q).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        print(error)
catalog = cubinet.Catalog.open(catalog_dir)
if earlier:
    earlier(q).block_until_ready()

for window in map(int, windows):
    program = jax.jit(partial(attend, window=window, catalog=catalog)).lower(q).compile()
    program(q).block_until_ready()
saved.write_bytes(pickle.dumps(serialize(program)))

jax.monitoring.clear_event_listeners()
has_started = threading.Event()
OPERATIONS["prefill_attention"].call = lambda arguments: has_started.set()
jax.lax.fori_loop(0, 50_000, lambda _, q: attend(q), q)
has_started.wait()
