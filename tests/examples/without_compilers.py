"""Runs examples/serve.py where other attention libraries cannot be imported.

    python -m tests.examples.without_compilers DEVICE ARGUMENT…

On the CPU, the references stand in for the kernels.
"""

import sys
from functools import partial

from tests.support.paths import EXAMPLES

sys.modules |= dict.fromkeys(["triton", "flash_attn", "flash_attn_interface", "flashinfer"])
sys.path.insert(0, str(EXAMPLES))

import serve  # noqa: E402

from cubinet._calls.operation import OPERATIONS  # noqa: E402


def stand_in(operation, values, *_):
    from tests.support.generation.stand_ins import operate

    return operate(operation.name, dict(zip(operation.arguments, values, strict=True)))[1]


serve.DEVICE = sys.argv.pop(1)
if serve.DEVICE == "cpu":
    for operation in OPERATIONS.values():
        operation.function.__globals__["run"] = partial(stand_in, operation)
serve.main()
