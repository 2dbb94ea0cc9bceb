"""Tells the C code that looks at the heap how each library lays out its arrays."""

from __future__ import annotations

import atexit
import gc
import sys

from memtrace._errors import MemtraceError
from memtrace._record import _core
from memtrace._record.identity import library_folders
from memtrace._record.imports import when_imported
from memtrace._record.warnings import record_warning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from memtrace._record.settings import Settings

MODULES: tuple[str, ...] = ("gc",)

_WORD = 8
_TORCH_FUNCTIONS = (
    "_ZNK3c1010TensorImpl4gradEv",
    "_ZNK2at10TensorBase7is_viewEv",
    "_ZNK2at10TensorBase5_baseEv",
)

_LEARNERS: dict[str, Callable[[], None]] = {}
_known: set[str] = set()


def is_wanted(settings: Settings) -> bool:
    return True


def attach() -> None:
    for name, learn in _LEARNERS.items():
        when_imported(name, learn)


def finish() -> None:
    pass


def _once_imported(name: str) -> Callable[[Callable[[Any], None]], None]:
    """Registers a function that is given the module."""

    def register(learn: Callable[[Any], None]) -> None:
        def learn_once() -> None:
            if name in _known or not isinstance(sys.modules[name], type(sys)):  # it may be a mock
                return
            try:
                learn(sys.modules[name])
                _known.add(name)
            except Exception as error:
                record_warning(
                    "heap_scan_unsupported",
                    [],
                    f"What keeps memory cannot be told with this {name} ({error!r}).",
                )

        _LEARNERS[name] = learn_once

    return register


@_once_imported("gc")
def _learn_python(_gc: object) -> None:
    folders = (folder + "/" for folder in library_folders())
    marks = ("/site-packages/", "/dist-packages/", "<frozen ", *folders)
    _core.heap_prepare(gc.callbacks, marks, MemtraceError)


@_once_imported("matplotlib._pylab_helpers")
def _look_before_pyplot_closes(_helpers: object) -> None:
    """Its exit handler drops the figures that were left open, which would then seem garbage."""
    atexit.register(_core.heap_scan_at_exit)


@_once_imported("numpy")
def _learn_numpy(numpy: Any) -> None:
    _core.heap_know_numpy(numpy.ndarray, not numpy.__version__.startswith("1."))


def _word(address: int) -> int:
    import ctypes  # which CuPy and PyTorch have imported

    return ctypes.c_uint64.from_address(address).value


def _offset(address: int, size: int, *words: int) -> int:
    """Where these words follow each other, in an object of at most this size."""
    for offset in range(0, size - _WORD * (len(words) - 1), _WORD):
        if all(_word(address + offset + _WORD * at) == word for at, word in enumerate(words)):
            return offset
    raise LookupError("a field is not where it was expected")


def _offset_in(instance: object, *words: int) -> int:
    return _offset(id(instance), type(instance).__basicsize__, *words)


@_once_imported("cupy")
def _learn_cupy(cupy: Any) -> None:
    base = cupy._core.core._ndarray_base
    array = base.__new__(base)  # without memory, which would start CUDA
    array._shape, array._strides = [3] * 5, [3] * 7
    # A C++ vector is three pointers, of which the first two enclose its items.
    places = range(id(array), id(array) + base.__basicsize__ - _WORD, _WORD)
    spans = [_word(at + _WORD) - _word(at) for at in places]
    shape = spans.index(5 * _WORD)
    strides = spans.index(7 * _WORD, shape + 3)
    memory = cupy.cuda.memory.BaseMemory()
    memory.ptr = 1 << 40
    pointer = cupy.cuda.memory.MemoryPointer(memory, 3)
    _core.heap_know_cupy(
        base,
        type(memory),
        shape * _WORD,
        strides * _WORD,
        _offset_in(array, id(None), id(None), id(None)),  # its dtype, data and base
        _offset_in(pointer, pointer.ptr),
        _offset_in(pointer, id(memory)),
    )


@_once_imported("torch")
def _learn_torch(torch: Any) -> None:
    import ctypes

    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor = torch.empty((4, 5, 7), dtype=torch.int16, device="cpu")[1:]
        if not isinstance(tensor, torch._C.TensorBase):
            raise TypeError("it makes no real tensors")
        storage = tensor.untyped_storage()
        geometry = _offset(tensor._cdata, 160, 3, 3, 5, 7)  # its dimensions, then its shape
        offsets = (
            _offset_in(tensor, tensor._cdata),
            _offset_in(storage, storage._cdata),
            _offset(tensor._cdata, 64, storage._cdata),
            geometry,
            _offset(storage._cdata, 64, storage.data_ptr()),
            _offset(storage._cdata, 80, storage.nbytes()),
        )
    # Five sizes are followed by five strides, the offset, the count and the type.
    _offset(tensor._cdata + geometry + 6 * _WORD, 3 * _WORD, 35, 7, 1)
    _offset(tensor._cdata + geometry + 11 * _WORD, 2 * _WORD, 35, 105)
    if _word(tensor._cdata + geometry + 13 * _WORD) & 0xFFFF != _code_of(torch.int16):
        raise LookupError("the dtype is not where it was expected")

    for dtype in {value for value in vars(torch).values() if type(value) is torch.dtype}:
        name = str(dtype).removeprefix("torch.")
        _core.heap_know_torch_dtype(_code_of(dtype), name, dtype.itemsize)
    library = ctypes.CDLL(torch._C.__file__)
    functions = [_word(ctypes.addressof(library[name])) for name in _TORCH_FUNCTIONS]
    _core.heap_know_torch(torch._C.TensorBase, torch._C.StorageBase, offsets, functions)


def _code_of(torch_dtype: object) -> int:
    return _word(id(torch_dtype) + object.__basicsize__) & 0xFF
