"""CUDA's memory calls over host memory, so that the real CuPy wheel runs without a GPU.

Pools, limits, streams, copies and several devices work; kernels do not.
"""

import ctypes
import itertools
import mmap
import os
import sys
import threading
import time

from cupy_backends.cuda.api import runtime

DEVICES = 3
CARD_BYTES = 4 << 30
HOST, DEVICE, MANAGED = 1, 2, 3
OUT_OF_MEMORY = 2

blocks = {}
synchronisations = []
peer_copies = []
peer_access = set()
_current = threading.local()
_handles = itertools.count(100)
_event_times = {}


def getDevice():
    return getattr(_current, "device", 0)


def setDevice(device):
    _current.device = device


def getDeviceCount():
    return DEVICES


def driverGetVersion():
    return 11020  # the last without pool statistics, which CuPy then does not ask for


def memGetInfo():
    device = getDevice()
    used = sum(len(m) for m, kind, d in list(blocks.values()) if (kind, d) == (DEVICE, device))
    return CARD_BYTES - used, CARD_BYTES


def _allocate(size, kind):
    if size > (memGetInfo()[0] if kind == DEVICE and size > 1 << 20 else CARD_BYTES):
        raise runtime.CUDARuntimeError(OUT_OF_MEMORY)
    if not size:
        return 0
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    blocks[address] = (memory, kind, getDevice())
    return address


def malloc(size):
    return _allocate(size, DEVICE)


def mallocManaged(size):
    return _allocate(size, MANAGED)


def hostAlloc(size, flags=0):
    return _allocate(size, HOST)


def free(address):
    blocks.pop(address, None)


def memcpy(target, source, size, *rest):
    ctypes.memmove(target, source, size)


def memcpyPeerAsync(target, target_device, source, source_device, size, stream):
    owners = (blocks[source][2], blocks[target][2])
    assert owners == (source_device, target_device)
    peer_copies.append((*owners, size, owners in peer_access))
    memcpy(target, source, size)


def memset(address, value, size):
    ctypes.memset(address, value, size)


def pointerGetAttributes(address):
    for start, (memory, kind, device) in list(blocks.items()):
        if start <= address < start + len(memory):
            return runtime.PointerAttributes(device, address, 0, kind)
    return runtime.PointerAttributes(-2, 0, address, 0)


def pointerGetMemoryType(address):
    return pointerGetAttributes(address).type


def deviceCanAccessPeer(device, peer):
    return {device, peer} == {0, 1}


def deviceEnablePeerAccess(peer):
    peer_access.add((getDevice(), peer))


def deviceDisablePeerAccess(peer):
    peer_access.remove((getDevice(), peer))


def deviceGetAttribute(attribute, device):
    return 1


def deviceSynchronize():
    synchronisations.append(1)


def eventRecord(event):
    _event_times[event] = time.perf_counter_ns()


def nanoseconds_between(start, end):
    return _event_times[end] - _event_times[start]


def streamCreate():
    return next(_handles)


def _nothing(*arguments):
    return 0


mallocAsync, memcpyAsync, memsetAsync = malloc, memcpy, memset
freeAsync = freeHost = free
streamSynchronize = eventSynchronize = deviceSynchronize
streamCreateWithFlags = streamCreateWithPriority = eventCreateWithFlags = streamCreate
streamIsCapturing = streamDestroy = eventQuery = eventDestroy = _nothing
memPrefetchAsync = _ensure_context = _nothing


def install():
    this = sys.modules[__name__]
    shim = ctypes.PyDLL(os.environ["HOSTCUDA_SHIM"])
    shim.install(ctypes.py_object(runtime.__pyx_capi__), ctypes.py_object(this))
    for name, function in vars(this).items():
        if callable(function) and not name.startswith("_") and hasattr(runtime, name):
            setattr(runtime, name, function)
