"""A step's later layers repeat the first one's launch on their own tensors."""

import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch

from cubinet._transformers import decode
from cubinet._transformers.dispatch import attend
from cubinet._transformers.settings import Route
from tests.runtime.adapters.emulation import HostKind
from tests.support.generation.launches import VARIANTS
from tests.support.generation.models import TOLERANCES

BATCH, TOKENS = 2, 900  # enough to be split among blocks, which takes scratch memory


class HostTensors(HostKind):
    def view(self, tensor, name):
        dtype = "fp16" if tensor.dtype == torch.half else str(tensor.dtype)[6:].replace("loat", "p")
        return tensor.data_ptr(), (tuple(tensor.shape), tensor.stride(), dtype, 0, False)

    def empty(self, like, shape, dtype, name, stream):
        tensor = like.new_empty(shape)
        return tensor, tensor.data_ptr()


@pytest.fixture
def use_stream(cubinet):
    kind = cubinet._arrays.kinds.KINDS[torch.Tensor] = HostTensors()
    current = [0]
    kind.current_stream = lambda device: current[-1]
    return current.append


@pytest.fixture
def folder(build_variants):
    return build_variants("sm_90a", {"decode_attention": VARIANTS["decode_attention"][:1]})


@pytest.fixture
def launch(cubinet, driver, open_folder, folder, use_stream, monkeypatch):
    """Runs a layer on the real runtime. Gives what the driver got, and whether views were made."""
    usual, calls = open_folder(folder), []
    monkeypatch.setattr(decode, "OPERATIONS", cubinet._calls.operation.OPERATIONS)
    monkeypatch.setattr(decode, "decode_attention", cubinet.decode_attention)
    whole_call = decode.attend
    monkeypatch.setattr(decode, "attend", lambda *given: calls.append(given) or whole_call(*given))

    def run(number, mask, arguments, catalog=usual):
        calls.clear()
        driver.launches.clear()
        layer = types.SimpleNamespace(layer_idx=number, _cubinet_route=Route(catalog, "eager"))
        out, _ = attend(layer, attention_mask=mask, **arguments)
        (launched,) = driver.launches
        assert out.shape == (BATCH, 1, 6, 64)
        assert address(launched, "out") == out.data_ptr()
        del launched.arguments["out"]
        return launched, bool(calls)

    return run


def address(launched, name):
    return int.from_bytes(launched.arguments[name], "little")


def layer_arguments(**changes):
    query = torch.empty(BATCH, 1, 6, 64, dtype=torch.half).transpose(1, 2)
    key, value = (torch.empty(BATCH, 2, TOKENS, 64, dtype=torch.half) for _ in "kv")
    return {"query": query, "key": key, "value": value, "scaling": 0.1} | changes


@pytest.fixture
def mask():
    return torch.ones(BATCH, 1, 1, TOKENS, dtype=torch.bool)


@pytest.mark.parametrize("with_options", [False, True])
@pytest.mark.parametrize("place", ["default", "stream", "capture", "other device"])
def test_the_driver_gets_the_same_bytes_as_from_a_whole_call(
    launch, mask, driver, use_stream, with_options, place, monkeypatch
):
    if place == "other device":
        driver.capabilities *= 2
        driver.use_device(1)
    elif place != "default":
        use_stream(stream := driver.new_stream())
        if place == "capture":
            driver.begin_capture(stream)
    first, later = (
        layer_arguments(**{"softcap": 2.0, "s_aux": torch.ones(6)} if with_options else {})
        for _ in range(2)
    )
    launch(0, mask, first)
    repeated, was_whole = launch(1, mask, later)
    assert not was_whole
    assert address(repeated, "scratch") in driver.zeroed
    # A layer without a number goes through the public function.
    *_, visible = mask._cubinet_visible
    monkeypatch.setattr(decode, "visible_tokens", lambda *_: visible)
    assert launch(None, mask, later) == (repeated, True)


def test_a_repetition_goes_straight_to_the_driver(launch, mask, cubinet, monkeypatch):
    launch(0, mask, layer_arguments())
    monkeypatch.delattr(cubinet._loader.launch.PreparedLaunch, "run")
    assert not launch(1, mask, layer_arguments())[1]


def test_calls_in_between_leave_a_repetition_as_it_was(launch, mask):
    """As the windowed and the full layers of one model alternate."""
    arguments = layer_arguments()
    first, _ = launch(0, mask, arguments)
    launch(1, mask.clone(), layer_arguments(scaling=0.2))
    launch(None, mask.clone(), layer_arguments(scaling=0.3))
    assert launch(2, mask, arguments) == (first, False)


@pytest.mark.parametrize(
    "change", ["stream", "reused handle", "context", "capture begun", "capture ended", "recaptured"]
)
def test_a_layer_that_runs_elsewhere_shares_nothing(launch, mask, driver, use_stream, change):
    stream = 0 if change == "context" else driver.new_stream()
    use_stream(stream)
    if change in ("capture ended", "recaptured"):
        driver.begin_capture(stream)
    first, _ = launch(0, mask, layer_arguments())
    earlier = mask._cubinet_shortcut  # so that its memory is not given out again

    driver.end_capture()
    if change == "stream":
        use_stream(stream := driver.new_stream())
    elif change == "reused handle":
        driver.new_stream(stream)
    elif change == "context":
        driver.cuCtxPushCurrent(driver.new_context())
    elif change != "capture ended":
        driver.begin_capture(stream)
    later, was_whole = launch(1, mask, layer_arguments())
    assert was_whole
    assert later.stream == stream
    assert address(later, "scratch") != address(first, "scratch")
    assert address(later, "page_table") != address(first, "page_table")
    assert mask._cubinet_shortcut.spares is not earlier.spares


def test_another_thread_does_not_write_to_the_first_ones_frame(launch, mask, driver):
    launch(0, mask, layer_arguments())
    with ThreadPoolExecutor(1, initializer=driver.use_device) as pool:
        assert pool.submit(launch, 1, mask, layer_arguments()).result()[1]


def test_a_layer_with_another_catalog_makes_a_whole_call(launch, mask, open_folder, folder):
    launch(0, mask, layer_arguments())
    assert launch(1, mask, layer_arguments(), open_folder(folder))[1]


@pytest.mark.parametrize("name", ["query", "key", "value"])
def test_a_misaligned_tensor_is_refused(launch, mask, cubinet, driver, name):
    launch(0, mask, arguments := layer_arguments())
    like = arguments[name]
    odd = like.new_empty(like.numel() + 1).as_strided(like.shape, like.stride(), 1)
    with pytest.raises(cubinet.ArgumentError, match="must be aligned"):
        launch(1, mask, layer_arguments(**{name: odd}))
    assert not driver.launches


def test_a_tensor_of_another_type_is_refused(launch, mask, cubinet):
    launch(0, mask, arguments := layer_arguments())
    with pytest.raises(cubinet.ArgumentError, match="fp32"):
        launch(1, mask, layer_arguments(value=arguments["value"].float()))


def test_a_recording_that_starts_within_a_step_sees_its_layers(launch, mask, cubinet):
    launch(0, mask, layer_arguments())
    with cubinet.record() as trace:
        launch(1, mask, layer_arguments())
    assert "decode_attention" in trace.to_json()


def test_a_repetition_that_fails_is_an_error(launch, mask, cubinet, driver):
    launch(0, mask, layer_arguments())
    driver.launch_status = driver.CUresult.CUDA_ERROR_LAUNCH_FAILED
    with pytest.raises(cubinet.DriverError, match="LAUNCH_FAILED"):
        launch(1, mask, layer_arguments())


def test_scratch_that_the_stream_outgrows_lasts_as_long_as_the_step(launch, mask, cubinet, driver):
    scratch = address(launch(0, mask, layer_arguments())[0], "scratch")
    cubinet._loader.scratch.find_scratch(driver.CUstream(0), 0, 1 << 30, None, 0)
    assert address(launch(1, mask, layer_arguments())[0], "scratch") in driver.memory
    del mask._cubinet_shortcut
    assert scratch not in driver.memory


def test_a_mask_does_not_keep_a_cache_alive(launch, mask):
    launch(0, mask, arguments := layer_arguments())
    key = weakref.ref(arguments.pop("key").untyped_storage())
    launch(0, mask.clone(), layer_arguments())  # the fixture lists the latest whole call
    assert key() is None


@pytest.mark.gpu
def test_a_steps_layers_may_change_streams_and_be_captured_apart(launches):
    layers = [types.SimpleNamespace(layer_idx=n) for n in range(6)]
    queries = torch.randn(6, BATCH, 6, 1, 64, device="cuda").half()
    keys, values = torch.randn(2, 6, BATCH, 2, TOKENS, 64, device="cuda").half()
    mask = torch.rand(BATCH, 1, 1, TOKENS, device="cuda") < 0.5

    def run(*numbers):
        return {n: attend(layers[n], queries[n], keys[n], values[n], mask)[0] for n in numbers}

    def check(results):
        torch.cuda.synchronize()
        for n, out in results.items():
            given = (each[n].float() for each in (queries, keys, values))
            exact = torch.nn.functional.scaled_dot_product_attention(*given, mask, enable_gqa=True)
            assert (out.transpose(1, 2) - exact).norm() < TOLERANCES[out.dtype] * exact.norm()

    check(run(0, 1))
    with torch.cuda.stream(torch.cuda.Stream()):
        check(run(2, 3))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = run(4, 5)
    mask.logical_not_()
    graph.replay()
    check(captured)
    assert len(launches) == len(layers)


def test_each_layer_has_a_result_of_its_own():
    spares, query = [], layer_arguments()["query"]
    results = [decode._new_result(spares, query).fill_(n) for n in range(40)]
    assert all((out == n).all() for n, out in enumerate(results))


@pytest.mark.parametrize(
    "changes",
    [
        {"scaling": 0.2},
        {"softcap": 2.0},
        {"s_aux": torch.ones(6)},
        {"query": torch.empty(BATCH, 6, 1, 128, dtype=torch.half)[..., :64]},
        {name: torch.empty(BATCH, 1, TOKENS, 64, dtype=torch.half) for name in ("key", "value")},
        {"value": torch.empty(BATCH, TOKENS, 2, 64, dtype=torch.half).transpose(1, 2)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_layer_that_differs_makes_a_whole_call(launch, mask, changes):
    launch(0, mask, layer_arguments())
    assert launch(1, mask, layer_arguments(**changes))[1]


def test_a_cache_that_must_be_copied_has_no_shortcut(launch, mask):
    for number in range(2):
        key = torch.empty(BATCH, TOKENS, 2, 64, dtype=torch.half).transpose(1, 2)
        assert launch(number, mask, layer_arguments(key=key))[1]


def test_the_next_step_reads_the_mask_again(launch, mask):
    steps = [launch(number, mask, layer_arguments())[1] for number in (2, 3, 5, 2, 3)]
    assert steps == [True, False, False, True, False]
