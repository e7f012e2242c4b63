"""Why a compiler failed, where the cause is the machine and its own message does not say so."""

import resource
import signal

_SHELLS_OFFSET = 128  # nvcc starts its stages by a shell, which adds this to a signal's number
_TOO_LARGE = ("File size limit exceeded", "File too large")


def outside_cause(status: int, output: str) -> list[str]:
    """The lines to add to the `output` of a compiler that ended with `status`."""
    number = -status if status < 0 else status - _SHELLS_OFFSET
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    is_too_large = number == signal.SIGXFSZ or any(words in output for words in _TOO_LARGE)
    if is_too_large and limit != resource.RLIM_INFINITY:
        return [f"It could not write a file, since `ulimit -f` allows only {limit:,} bytes"]
    if number == signal.SIGXCPU:
        return ["It used all the processor time that `ulimit -t` allows"]
    if number == signal.SIGKILL:
        return ["It was killed, as happens when memory runs out; a lower -j needs less"]
    return []
