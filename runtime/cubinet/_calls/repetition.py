"""A call that is made again at once on other PyTorch tensors, as a model's layers make it.

Between two layers the host runs so much else that its caches are cold, and a whole call takes
several times what it does in a loop. A repetition rewrites a few addresses, and launches.
"""

from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any

from .._arrays.interchange import Layout
from .._arrays.kinds import KINDS
from .._cuda.driver import cuda, failure
from .._loader.recording import RECORDINGS
from .plan import MOST_ALIGNMENT, Plan, run_plan

Repeat = Callable[..., bool]


def run_repeatably(
    plan: Plan, tensors: tuple[Any, ...], layouts: Sequence[Layout], changing: Sequence[int]
) -> Repeat:
    """Runs a plan that makes no result, and returns a function that runs it again.

    That takes new tensors for the places in `changing`, and reads only their addresses. Its caller
    answers for their layouts, and for their overlapping nothing that is written. In another
    thread, stream, context or capture, it launches nothing and returns False.
    """
    form, _, _, start = plan
    device, thread = form.device, get_ident()
    current_stream: Any = KINDS[type(tensors[0])].current_stream
    handle = current_stream(device)
    addresses = [tensor.data_ptr() for tensor in tensors]
    run_plan(plan, tensors, layouts, addresses, handle)

    stream = cuda.CUstream(handle)
    queue = _queue_of(stream, handle)
    kept = {place: tensor for place, tensor in enumerate(tensors) if place not in changing}
    held = None
    if start is not None and form.workspace is None:
        prepared, _, grid, scratch_bytes, packed, maps = start
        if not maps:  # which hold addresses too
            held = prepared.hold(grid, handle, packed, addresses, scratch_bytes, changing)

    def repeat(*new: Any) -> bool:
        if get_ident() != thread or current_stream(device) != handle:
            return False
        if _queue_of(stream, handle) != queue:
            return False
        if held is not None and not RECORDINGS:
            words, indices, submit, name, _ = held
            all_bits = 0
            for index, tensor in zip(indices, new):  # noqa: B905 (strict= would slow it)
                words[index] = address = tensor.data_ptr()
                all_bits |= address
            if not all_bits % MOST_ALIGNMENT:
                (status,) = submit()
                if status:
                    raise failure(f"launching {name}", status)
                return True
        by_place = kept | dict(zip(changing, new, strict=True))
        arrays = tuple(by_place[place] for place in range(len(by_place)))
        run_plan(plan, arrays, layouts, [array.data_ptr() for array in arrays], handle)
        return True

    return repeat


def _queue_of(stream: Any, handle: int) -> object:
    """Names where a launch goes: a capture, or one stream of one context. A handle does not, since
    it is reused, and the default stream's is the same in every context."""
    # The legacy stream is never captured. A capturing one must not be asked for its id.
    if handle and any(cuda.cuStreamIsCapturing(stream)):
        status, _, capture_id, *_ = cuda.cuStreamGetCaptureInfo(stream)
        return status or int(capture_id)
    return cuda.cuStreamGetId(stream)
