"""The handler's side of XLA's C API, held to the installed header."""

import _thread
import ctypes
import operator
import signal
import subprocess
from functools import partial

import pytest

import cubinet
from cubinet._jax import xla_ffi

jax = pytest.importorskip("jax")

C_STRUCTS = {
    xla_ffi.ApiVersion: ["Api_Version"],
    xla_ffi.Metadata: ["Metadata"],
    xla_ffi.Extension: ["Metadata_Extension"],
    xla_ffi.ErrorCreateArgs: ["Error_Create_Args"],
    xla_ffi.ErrorArgs: ["Error_GetDetails_Args", "Error_Destroy_Args"],
    xla_ffi.StreamGetArgs: ["Stream_Get_Args"],
    xla_ffi.DeviceOrdinalGetArgs: ["DeviceOrdinal_Get_Args"],
    xla_ffi.Api: ["Api"],
    xla_ffi.Buffer: ["Buffer"],
    xla_ffi.Buffers: ["Args", "Rets"],
    xla_ffi.ByteSpan: ["ByteSpan"],
    xla_ffi.Attrs: ["Attrs"],
    xla_ffi.CallFrame: ["CallFrame"],
}
# Where C has another name for a field, or None where it lacks the field.
C_FIELDS = {
    **{("Metadata_Extension", n): f"extension_base.{n}" for n in ("struct_size", "type", "next")},
    ("Rets", "args"): "rets",
    ("Api", "unused"): None,
    ("Error_GetDetails_Args", "errc"): None,  # in older headers; it is never read
    ("Error_Destroy_Args", "message"): None,
    ("Error_Destroy_Args", "errc"): None,
}
PREAMBLE = """
#include <xla/ffi/api/c_api.h>
#if XLA_FFI_API_MINOR < 4
#define XLA_FFI_Error_GetDetails XLA_FFI_Error_GetMessage
#define XLA_FFI_Error_GetDetails_Args XLA_FFI_Error_GetMessage_Args
#endif
"""


def layout_facts():
    for struct, c_names in C_STRUCTS.items():
        for c_name in c_names:
            for name, _ in struct._fields_:
                if c_field := C_FIELDS.get((c_name, name), name):
                    field = getattr(struct, name)
                    yield f"offsetof(XLA_FFI_{c_name}, {c_field}) == {field.offset}"
                    yield f"sizeof(((XLA_FFI_{c_name}*)0)->{c_field}) == {field.size}"
            if c_name.endswith("_Args"):  # XLA refuses those that are too short
                yield f"sizeof(XLA_FFI_{c_name}) <= {ctypes.sizeof(struct)}"


def test_the_structs_and_constants_are_those_of_the_header():
    structs = {each for each in vars(xla_ffi).values() if isinstance(each, type(ctypes.Structure))}
    assert structs - {ctypes.Structure} == C_STRUCTS.keys()
    major, minor = xla_ffi.API_VERSION
    codes = "CANCELLED", "INVALID_ARGUMENT", "NOT_FOUND", "INTERNAL"
    facts = [
        *layout_facts(),
        f"XLA_FFI_API_MAJOR == {major} && XLA_FFI_API_MINOR >= {minor}",
        f"XLA_FFI_Extension_Metadata == {xla_ffi.METADATA_EXTENSION}",
        *(f"XLA_FFI_Error_Code_{code} == {getattr(xla_ffi, code)}" for code in codes),
    ]
    source = PREAMBLE + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["gcc", "-fsyntax-only", "-std=c11", "-xc", "-I", jax.ffi.include_dir(), "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def frame():
    """A call frame of a made-up XLA, whose `errors` are numbered from 1."""
    errors = []

    def create_error(address):
        args = xla_ffi.ErrorCreateArgs.from_address(address)
        errors.append((args.errc, args.message.decode()))
        return len(errors)

    def get_stream(address):
        args = xla_ffi.StreamGetArgs.from_address(address)
        args.stream = args.ctx + 1

    api = xla_ffi.Api(
        XLA_FFI_Error_Create=xla_ffi._ApiFunction(create_error),
        XLA_FFI_Stream_Get=xla_ffi._ApiFunction(get_stream),
    )
    frame = xla_ffi.CallFrame(api=ctypes.pointer(api), ctx=1 << 46)
    frame.errors = errors
    return frame


def test_the_stream_is_that_of_the_frames_context(frame):
    assert frame.stream() == (1 << 46) + 1


def test_a_query_for_metadata_runs_nothing_and_claims_no_command_buffers(frame):
    metadata, calls = xla_ffi.Metadata(traits=1), []
    extension = xla_ffi.Extension(type=1, metadata=ctypes.pointer(metadata))
    frame.extension_start = ctypes.pointer(extension)
    assert xla_ffi.handler_for(calls.append)(ctypes.addressof(frame)) is None
    version = metadata.api_version
    assert (version.major_version, version.minor_version, metadata.traits) == (0, 3, 0)
    assert not calls


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (cubinet.ArgumentError("q × k"), 3, "ArgumentError: q × k"),
        (cubinet.KernelNotFound("no"), 5, "KernelNotFound: no"),
        (cubinet.CatalogError("/a\udcff"), 13, r"CatalogError: /a\udcff"),
        (SystemExit(), 1, "SystemExit"),
    ],
    ids=["argument", "miss", "undecodable", "exit"],
)
def test_whatever_is_raised_becomes_an_error_of_xlas(frame, error, code, message):
    def execute(_):
        if not frame.errors:
            raise error

    handler = xla_ffi.handler_for(execute)
    assert [handler(ctypes.addressof(frame)) for _ in range(2)] == [1, None]
    assert frame.errors == [(code, f"cubinet: {message}")]


def test_an_interrupt_that_is_pending_on_entry_becomes_an_error_too(frame):
    run = partial(xla_ffi.handler_for(lambda frame: None), ctypes.addressof(frame))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:  # no Python code runs between these calls, as none does while XLA runs
        replies = [*map(operator.call, [run, _thread.interrupt_main, run, run])]
    finally:
        signal.signal(signal.SIGINT, previous)
    assert replies == [None, None, 1, None]
    assert frame.errors == [(1, "cubinet: KeyboardInterrupt")]
