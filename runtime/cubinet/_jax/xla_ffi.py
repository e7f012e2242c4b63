"""A Python function as a handler of XLA's FFI, with no compiled code.

The structs are those of xla/ffi/api/c_api.h in jaxlib, each as far as the last field that is used.
XLA only ever adds fields at their ends.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Generator
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_void_p
from operator import attrgetter
from typing import Any, NoReturn

from .._errors import ArgumentError, Error, KernelNotFound

API_VERSION = 0, 3  # that of jaxlib 0.10. XLA accepts a version for at least a year.
METADATA_EXTENSION = 1
CANCELLED, INVALID_ARGUMENT, NOT_FOUND, INTERNAL = 1, 3, 5, 13  # of XLA_FFI_Error_Code

_HEADER = ("struct_size", c_size_t), ("extension_start", c_void_p)
# Takes a struct of arguments, and returns an error or null. It keeps the GIL, since none waits.
_ApiFunction = ctypes.PYFUNCTYPE(c_void_p, c_void_p)


class XlaError(Error):
    """XLA refused a call of its API, or gave buffers that cannot be used."""


class ApiVersion(Structure):
    _fields_ = (*_HEADER, ("major_version", c_int), ("minor_version", c_int))


class Metadata(Structure):
    _fields_ = (("struct_size", c_size_t), ("api_version", ApiVersion), ("traits", ctypes.c_uint32))


class Extension(Structure):
    """Only one of the type METADATA_EXTENSION has the last field."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(Metadata)),
    )


class ErrorCreateArgs(Structure):
    _fields_ = (*_HEADER, ("message", c_char_p), ("errc", c_int))


class ErrorArgs(Structure):
    """For reading an error, and for destroying it. `errc` came with version 0.4."""

    _fields_ = (*_HEADER, ("error", c_void_p), ("message", c_char_p), ("errc", c_int))


class StreamGetArgs(Structure):
    _fields_ = (*_HEADER, ("ctx", c_void_p), ("stream", c_void_p))


class DeviceOrdinalGetArgs(Structure):
    _fields_ = (*_HEADER, ("ctx", c_void_p), ("device_ordinal", ctypes.c_int32))


class Api(Structure):
    _fields_ = (
        *_HEADER,
        ("api_version", ApiVersion),
        ("internal_api", c_void_p),
        ("XLA_FFI_Error_Create", _ApiFunction),
        ("XLA_FFI_Error_GetDetails", _ApiFunction),  # GetMessage before version 0.4
        ("XLA_FFI_Error_Destroy", _ApiFunction),
        ("XLA_FFI_Handler_Register", c_void_p),
        ("XLA_FFI_Stream_Get", _ApiFunction),
        ("unused", c_void_p * 12),
        ("XLA_FFI_DeviceOrdinal_Get", _ApiFunction),
    )

    def new_error(self, code: int, message: str) -> int:
        """XLA destroys it, once a handler has returned it."""
        text = message.encode(errors="backslashreplace")
        args = ErrorCreateArgs(ctypes.sizeof(ErrorCreateArgs), None, text, code)
        return int(self.XLA_FFI_Error_Create(ctypes.byref(args)))

    def raise_error(self, error: int) -> NoReturn:
        args = ErrorArgs(ctypes.sizeof(ErrorArgs), None, error)
        self.XLA_FFI_Error_GetDetails(ctypes.byref(args))
        message = args.message.decode(errors="replace")
        self.XLA_FFI_Error_Destroy(ctypes.byref(args))
        raise XlaError(message)


class Buffer(Structure):
    _fields_ = (*_HEADER, ("dtype", c_int), ("data", ctypes.c_uint64))


class Buffers(Structure):
    """XLA_FFI_Args, and XLA_FFI_Rets."""

    _fields_ = (
        *_HEADER,
        ("size", c_int64),
        ("types", c_void_p),
        ("args", POINTER(POINTER(Buffer))),
    )


class ByteSpan(Structure):
    _fields_ = (("ptr", POINTER(ctypes.c_char)), ("len", c_size_t))

    def read(self) -> bytes:
        return bytes(self.ptr[: self.len])


class Attrs(Structure):
    _fields_ = (
        *_HEADER,
        ("size", c_int64),
        ("types", c_void_p),
        ("names", POINTER(POINTER(ByteSpan))),
        ("attrs", POINTER(POINTER(ByteSpan))),  # where they are strings
    )


class CallFrame(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("extension_start", POINTER(Extension)),
        ("api", POINTER(Api)),
        ("ctx", c_void_p),
        ("stage", c_int),
        ("args", Buffers),
        ("rets", Buffers),
        ("attrs", Attrs),
    )

    def addresses(self) -> list[int]:
        """Of the operands, and then of the results."""
        operands, results = self.args, self.rets
        buffers = operands.args[: operands.size] + results.args[: results.size]
        return [buffer[0].data for buffer in buffers]

    def text_attribute(self, name: bytes) -> bytes:
        attrs = self.attrs
        names = [span[0].read() for span in attrs.names[: attrs.size]]
        text: bytes = attrs.attrs[names.index(name)][0].read()
        return text

    def stream(self) -> int:
        """The handle of the CUDA stream on which the program runs."""
        api, args = self.api[0], StreamGetArgs(ctypes.sizeof(StreamGetArgs), None, self.ctx)
        if error := api.XLA_FFI_Stream_Get(ctypes.byref(args)):
            api.raise_error(error)
        return args.stream or 0

    def device(self) -> int:
        api = self.api[0]
        args = DeviceOrdinalGetArgs(ctypes.sizeof(DeviceOrdinalGetArgs), None, self.ctx)
        if error := api.XLA_FFI_DeviceOrdinal_Get(ctypes.byref(args)):
            api.raise_error(error)
        return int(args.device_ordinal)


def handler_for(execute: Callable[[CallFrame], None]) -> Any:
    """A C function for one platform. XLA keeps its address for good, so it is never freed."""
    handler = CFUNCTYPE(c_void_p, c_void_p)(_Entry(_Handler(execute)))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(handler))
    return handler


class _Handler:
    def __init__(self, execute: Callable[[CallFrame], None]) -> None:
        self._execute = execute
        self._api: Any = None  # of the latest frame; a platform has only one

    def replies(self) -> Generator[int | None, int, None]:
        """Is sent the address of each call frame, and yields its error or None."""
        reply = None
        while True:
            try:
                while True:  # a signal is also raised where a loop turns, so that is in here too
                    self._handle((yield reply))
                    reply = None
            except GeneratorExit:
                return
            except BaseException as error:
                reply = self._api.new_error(*_status(error))

    def _handle(self, address: int) -> None:
        frame = CallFrame.from_address(address)
        if api := frame.api:
            self._api = api[0]
        if (extension := frame.extension_start) and extension[0].type == METADATA_EXTENSION:
            metadata = extension[0].metadata[0]
            metadata.api_version = ApiVersion(ctypes.sizeof(ApiVersion), None, *API_VERSION)
            # Not for command buffers: XLA would capture each call by itself, and each such graph
            # would hold scratch memory of its own.
            metadata.traits = 0
        else:
            self._execute(frame)


class _Entry(threading.local):
    """A callable that resumes this thread's generator of replies.

    If a callback raises, ctypes returns garbage, which XLA would follow as a pointer. And a Ctrl-C
    that came while XLA ran is raised as soon as Python code starts, before a function could enter
    its `try`. A generator resumes inside one.
    """

    def __init__(self, handler: _Handler) -> None:
        replies = handler.replies()
        next(replies)
        self.send = replies.send

    __call__: Any = property(attrgetter("send"))  # which runs no Python code


def _status(error: BaseException) -> tuple[int, str]:
    codes = {ArgumentError: INVALID_ARGUMENT, KernelNotFound: NOT_FOUND}
    code = codes.get(type(error), INTERNAL) if isinstance(error, Exception) else CANCELLED
    return code, f"cubinet: {type(error).__name__}: {error}".removesuffix(": ")
