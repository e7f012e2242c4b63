"""Finds attention, scans and convolutions that PyTorch ran in the place of our kernels."""

import contextlib
import re
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# PyTorch's operators, and the GPU kernels of any library. A softmax routes experts too, and so
# does not count. Eager attention and transformers' scans are known by their functions.
_MIXING = re.compile(r"attention|flash|fmha|cudnn|conv(?!er)|solve_triangular", re.I)
_FUNCTIONS = re.compile(
    r"attention_forward$|^causal_conv1d_(fn|update)$|^mamba2_(chunk|selec)|_delta_"
)


class _Operators(TorchDispatchMode):
    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(str(operator))
        return operator(*args, **kwargs or {})


@contextlib.contextmanager
def foreign_mixing(device):
    """Gives a set, which holds their names once the block has ended."""
    found, names = set(), set()

    def on_call(frame, event, argument):
        code = frame.f_code
        is_theirs = frame.f_globals.get("__name__", "transformers.").startswith("transformers.")
        if is_theirs and _FUNCTIONS.search(code.co_name):
            found.add(code.co_name)

    recorder = torch.profiler.profile() if device == "cuda" else _Operators(names)
    tracer = sys.gettrace()
    with recorder:
        sys.settrace(on_call)
        try:
            yield found
        finally:
            sys.settrace(tracer)
    if device == "cuda":
        names = {event.name for event in recorder.events()}
    found |= {name for name in names if _MIXING.search(name) and not name.startswith("cubinet")}
