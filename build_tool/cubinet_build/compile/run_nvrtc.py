"""NVRTC as a program: `python run_nvrtc.py LIBRARY SOURCE PTX [OPTION...]`.

A process of its own can be stopped, and has its own working folder. The library is loaded by path,
not through cuda-bindings, so that it need not be of the same CUDA major as the runtime's bindings.
"""

import ctypes
import os
import sys
from collections.abc import Callable


def main(library: str, source: str, ptx: str, *options: str) -> int:
    nvrtc = ctypes.CDLL(library)
    program = ctypes.c_void_p()

    def text(get_size: Callable[..., int], get: Callable[..., int]) -> bytes:
        size = ctypes.c_size_t()
        get_size(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        get(program, buffer)
        return buffer.value

    with open(source, "rb") as file:
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), file.read(), source.encode(), 0, None, None)
    arguments = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
    status: int = nvrtc.nvrtcCompileProgram(program, len(options), arguments)
    sys.stdout.buffer.write(text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
    if status == 0:
        with open(ptx, "wb") as output:
            output.write(text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except OSError as error:
        print(f"NVRTC: {error}")
        sys.exit(1)
