"""A stand-in for cuda.bindings.driver that keeps the rules on which the runtime relies.

Types and enumerations are the real ones, so launches are decoded from the very bytes that the
driver would read.
"""

import ctypes
import itertools
import threading
from dataclasses import dataclass, field

from cuda.bindings import driver as real

OK = real.CUresult.CUDA_SUCCESS
GLOBAL = real.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
SHARED_KIB = {(7, 5): 64, (8, 0): 163, (9, 0): 227, (10, 0): 227, (10, 3): 227}
ATTRIBUTES_AT, ATTRIBUTE_BYTES = 40, 72  # offsetof(CUlaunchConfig, attrs), and the size of one
DEVICE_SPAN = 1 << 40  # device n owns the addresses from (n + 1) * DEVICE_SPAN


def error(name):
    return getattr(real.CUresult, f"CUDA_ERROR_{name}")


@dataclass
class Launch:
    kernel: str
    cubin: bytes
    grid: tuple
    block: tuple
    shared_bytes: int
    stream: int
    context: int
    cluster: tuple | None
    dependent: bool
    arguments: dict  # bytes by name


@dataclass
class Capture:
    id: int
    destructors: list = field(default_factory=list)

    def destroy(self):
        for destructor, argument in self.destructors:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destructor)(argument)


class Thread(threading.local):
    def __init__(self):
        self.contexts = []
        self.mode = GLOBAL
        self.stream_ids = {}


def argument_block(extra):
    if not extra:
        return b""
    first_key, address, second_key, size_at, end = (ctypes.c_uint64 * 5).from_address(extra)
    assert first_key == real.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT
    assert second_key == real.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT
    assert end == real.CU_LAUNCH_PARAM_END_AS_INT
    return ctypes.string_at(address, ctypes.c_size_t.from_address(size_at).value)


class FakeDriver:
    def __init__(self):
        self.capabilities = [(9, 0)]
        self.sm_count = 132
        self.version = 13000
        self.CUDA_VERSION = 12090  # of the bindings, whichever are installed
        self.signatures = {}  # parameters by kernel name, or by that and the cubin
        self.launch_status = OK
        self.thread = Thread()
        self._handles = itertools.count(0x10000, 0x10)
        self.contexts, self.primaries = {}, {}  # devices by context, and the reverse
        self.streams, self.default_stream_ids = {}, {}
        self.libraries, self.kernels, self.attributes, self.preloaded = {}, {}, {}, []
        self.memory, self.zeroed, self.freed_on, self.cleared = {}, set(), {}, []
        self.captures, self._owners = {}, {}
        self.launches, self.tensor_maps, self.copies = [], [], []

    def __getattr__(self, name):
        if name.startswith("CU") or name.endswith("_t"):
            return getattr(real, name)
        raise AttributeError(f"the fake driver has no {name}")

    # What tests do themselves.

    def new_context(self, device=0):
        context = next(self._handles)
        self.contexts[context] = device
        return context

    def use_device(self, device=0):
        self.thread.contexts[:] = [int(self.cuDevicePrimaryCtxRetain(device)[1])]

    def new_stream(self, handle=None):
        handle = handle or next(self._handles)
        self.streams[handle] = self._context, next(self._handles)
        return handle

    def begin_capture(self, *streams):
        capture = Capture(next(self._handles))
        self.captures |= dict.fromkeys(streams, capture)
        return capture

    def end_capture(self):
        self.captures = {}

    @property
    def _context(self):
        return self.thread.contexts[-1] if self.thread.contexts else 0

    def _must_be_safe_in_capture(self):
        assert not self.captures or self.thread.mode != GLOBAL, "this call spoils a capture"

    # Devices and contexts.

    def cuInit(self, flags):
        return (OK if self.capabilities else error("NO_DEVICE"),)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, len(self.capabilities)

    def cuDeviceGetAttribute(self, attribute, device):
        capability = self.capabilities[device]
        return OK, {
            "COMPUTE_CAPABILITY_MAJOR": capability[0],
            "COMPUTE_CAPABILITY_MINOR": capability[1],
            "MULTIPROCESSOR_COUNT": self.sm_count,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": SHARED_KIB.get(capability, 99) << 10,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, real.CUcontext(self.primaries.setdefault(device, self.new_context(device)))

    def cuCtxGetCurrent(self):
        return OK, real.CUcontext(self._context)

    def cuCtxGetDevice(self):
        if not self._context:
            return error("INVALID_CONTEXT"), None
        return OK, real.CUdevice(self.contexts[self._context])

    def cuCtxGetId(self, context):
        return OK, self._context + 1

    def cuCtxPushCurrent(self, context):
        self.thread.contexts.append(int(context))
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, real.CUcontext(self.thread.contexts.pop())

    def cuPointerGetAttribute(self, attribute, address):
        device = address // DEVICE_SPAN - 1
        return (OK, device) if 0 <= device < 8 else (error("INVALID_VALUE"), None)

    # Streams and captures.

    def cuStreamCreate(self, flags):
        return OK, real.CUstream(self.new_stream())

    def cuStreamGetCtx(self, stream):
        return OK, real.CUcontext(self.streams[int(stream)][0])

    def cuStreamGetId(self, stream):
        assert int(stream) not in self.captures, "this call spoils a capture"
        if int(stream) > 2:
            return OK, self.streams[int(stream)][1]
        ids = self.thread.stream_ids if int(stream) == 2 else self.default_stream_ids
        return OK, ids.setdefault(self._context, next(self._handles))

    def cuStreamSynchronize(self, stream):
        self._must_be_safe_in_capture()
        assert int(stream) not in self.captures
        return (OK,)

    def cuStreamIsCapturing(self, stream):
        return OK, real.CUstreamCaptureStatus(int(int(stream) in self.captures))

    def cuStreamGetCaptureInfo(self, stream):
        capture = self.captures[int(stream)]
        return OK, real.CUstreamCaptureStatus(1), real.cuuint64_t(capture.id), capture, [], 0

    def cuThreadExchangeStreamCaptureMode(self, mode):
        self.thread.mode, mode = mode, self.thread.mode
        return OK, mode

    def cuUserObjectCreate(self, argument, destructor, references, flags):
        return OK, [destructor, argument]

    def cuGraphRetainUserObject(self, graph, owner, references, flags):
        graph.destructors.append(owner)
        return (OK,)

    # Memory.

    def cuMemAlloc(self, size):
        self._must_be_safe_in_capture()
        address = (self.contexts[self._context] + 1) * DEVICE_SPAN + next(self._handles)
        self.memory[address] = size
        return OK, real.CUdeviceptr(address)

    def cuMemAllocAsync(self, size, stream):
        assert int(stream) not in self.captures, "this call adds a node to the graph"
        return self.cuMemAlloc(size)

    def cuMemsetD8Async(self, address, value, size, stream):
        if address not in self.memory:  # the caller's own
            self.cleared.append((address, size, int(stream)))
        elif (value, size) == (0, self.memory[address]):
            assert int(stream) not in self.captures, "this call adds a node to the graph"
            self.zeroed.add(address)
        return (OK,)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        assert self._context
        self.copies.append((target, source, size, int(stream), len(self.launches)))
        return (OK,)

    def cuMemFree(self, address):
        self._must_be_safe_in_capture()
        del self.memory[address]
        return (OK,)

    def cuMemFreeAsync(self, address, stream):
        assert int(stream) not in self.captures, "this call adds a node to the graph"
        del self.memory[address]
        self.freed_on[address] = int(stream)
        return (OK,)

    def cuTensorMapEncodeTiled(self, dtype, rank, address, shape, strides, box, *rest):
        assert self._context
        shape, strides, box = ([int(n) for n in row] for row in (shape, strides, box))
        self.tensor_maps.append((dtype.name, rank, address, shape, strides, box, rest[2].name))
        tensor_map = real.CUtensorMap()
        ctypes.memset(tensor_map.getPtr(), len(self.tensor_maps), 128)
        return OK, tensor_map

    # Kernels.

    def cuLibraryLoadData(self, cubin, *options):
        library = next(self._handles)
        self.libraries[library] = cubin
        return OK, real.CUlibrary(library)

    def cuLibraryGetKernel(self, library, name):
        kernel = next(self._handles)
        self.kernels[kernel] = name.decode(), self.libraries[int(library)]
        return OK, real.CUkernel(kernel)

    def cuKernelGetFunction(self, kernel):
        self.preloaded.append(self.kernels[int(kernel)][1])
        return OK, real.CUfunction(int(kernel))

    def cuKernelSetAttribute(self, attribute, value, kernel, device):
        name = attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")
        self.attributes[int(kernel), device, name] = value
        return (OK,)

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        stream = int(config.hStream)
        context = self.streams[stream][0] if stream > 2 else self._context
        cluster, dependent = None, False
        first = ctypes.c_void_p.from_address(config.getPtr() + ATTRIBUTES_AT).value
        for place in range(config.numAttrs):
            attribute = real.CUlaunchAttribute(_ptr=first + place * ATTRIBUTE_BYTES)
            if attribute.id == real.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
                extents = attribute.value.clusterDim
                cluster = extents.x, extents.y, extents.z
            else:
                assert attribute.id.name.endswith("PROGRAMMATIC_STREAM_SERIALIZATION")
                dependent = bool(attribute.value.programmaticStreamSerializationAllowed)

        def allowed(name, default):
            return self.attributes.get((int(function), self.contexts[context], name), default)

        if config.sharedMemBytes > allowed("MAX_DYNAMIC_SHARED_SIZE_BYTES", 48 << 10):
            return (error("INVALID_VALUE"),)
        if cluster and cluster[0] > 8 and not allowed("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 0):
            return (error("INVALID_CLUSTER_SIZE"),)
        name, cubin = self.kernels[int(function)]
        assert parameters is None
        block = argument_block(extra)
        signature = self.signatures.get((name, cubin), self.signatures[name])
        assert len(block) == max((p.offset + p.size for p in signature), default=0)
        arguments = {p.name: block[p.offset : p.offset + p.size] for p in signature}
        grid = config.gridDimX, config.gridDimY, config.gridDimZ
        block = config.blockDimX, config.blockDimY, config.blockDimZ
        shape = grid, block, config.sharedMemBytes
        self.launches.append(
            Launch(name, cubin, *shape, stream, context, cluster, dependent, arguments)
        )
        return (self.launch_status,)
