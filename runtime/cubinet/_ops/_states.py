"""What the recurrent operations share: their pools of states, and their prompts."""

from .._calls.call import Call
from .._calls.declaration import Argument, Input, Memory, Result, Updated, flag
from .._calls.tracing import ceil_div, minimum
from .._errors import ArgumentError

STATE_DTYPES = "fp32", "bf16", "fp16"
MOST_SLOTS = 2**31 - 1  # so that neither a negative slot nor the greatest int32 passes for one
MAX_TOKENS = 2**30  # of a call: the kernels add and subtract positions in 32 bits

_GRID_ROWS = 65_535  # the most along y


def prompt_states(
    dtypes: tuple[str, ...], shape: str, memory: Memory
) -> tuple[dict[str, Argument], Result]:
    """The arguments by which prompts get and leave states of this shape, and `final_states`."""
    arguments: dict[str, Argument] = {
        "initial_states": Input(dtypes, f"sequences {shape}", memory),
        "return_final_states": flag(),
        # A pool holds the initial states, and gets the final ones.
        "states": Updated(
            dtypes,
            f"slots {shape}",
            memory,
            excludes=("initial_states", "return_final_states", "final_states"),
        ),
        "state_slots": Input(("int32",), "sequences", needs=("states",)),
        "has_initial_state": Input(("bool",), "sequences"),
    }
    return arguments, Result(dtypes, f"sequences {shape}", memory, made_with="return_final_states")


def tokens_of(call: Call) -> int:
    """Of all the prompts."""
    return call.sizes["length"] * (1 if "cu_seq_lens" in call.arrays else call.sizes["sequences"])


def slot_count(call: Call) -> int:
    """The parameter `slots`. Without a pool, every sequence has a state of its own."""
    return minimum(call.sizes.get("slots", MOST_SLOTS), MOST_SLOTS)


def step_grid(call: Call, blocks: int) -> tuple[int, int, int]:
    """That many blocks for each sequence, whose number is z × the grid's rows + y."""
    layers = ceil_div(call.sizes["sequences"], _GRID_ROWS)
    return blocks, ceil_div(call.sizes["sequences"], layers), layers


def check_prompts(call: Call, first: str) -> None:
    """`first` is the array that gives the tokens."""
    if "has_initial_state" in call.arrays and not call.arrays.keys() & {"states", "initial_states"}:
        raise ArgumentError("has_initial_state needs states or initial_states as well")
    for tokens in call.sizes["length"], tokens_of(call):
        if tokens > MAX_TOKENS:
            raise ArgumentError(f"{first} has {tokens} tokens; the limit is {MAX_TOKENS}")


def check_pool(call: Call) -> None:
    sizes = call.sizes
    if (
        "slots" in sizes
        and "state_slots" not in call.arrays
        and sizes["slots"] < sizes["sequences"]
    ):
        raise ArgumentError(
            f"states has {sizes['slots']} slots, but without state_slots it needs one for each of "
            f"the {sizes['sequences']} sequences"
        )
