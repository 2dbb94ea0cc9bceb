"""The trace file, as docs/formats.md describes it. _record/native/format.h is the writer's view."""

from memtrace._errors import MemtraceError

MAGIC = b"MEMTRACE"
VERSION = 1
SUFFIX = ".memtrace"

SLOT_BYTES = 24
PAYLOAD_BYTES = 22
CHECK_VALUE = 0xA5
SIZE_BITS = 42
ADDRESS_BITS = 48

SPACES = ("Cuda", "CudaUVM", "CudaHostPinned", "Host")
CUDA, CUDA_UVM, CUDA_HOST_PINNED, HOST = range(4)
DIRECTIONS = ("HtoD", "DtoH", "DtoD", "PtoP")
TASK_FILE = "<task>"

# Bytes are counted in three ledgers. Ledger n has the kinds 2n + 2, to take, and 2n + 3.
LIVE, RESERVED, LIBRARY = range(3)


class Kind:
    ALLOCATE = 2
    FREE = 3
    RESERVE = 4
    RELEASE = 5
    LIBRARY_ALLOCATE = 6
    LIBRARY_FREE = 7
    RSS = 8
    DRIVER = 9
    FAILURE = 10
    REGION_ENTER = 11
    REGION_USE = 12
    REGION_EXIT = 13
    COPY = 14
    COPY_TIME = 15
    COARSE = 16
    TALLY_PEAK = 17
    TALLY_NET = 18
    PAYLOAD = 19
    NOTE = 20
    FRAME = 21
    STACK = 22
    REGION_NAME = 23
    END = 24


def encode_text(text: str) -> bytes:
    return text.replace("\0", "?").encode(errors="replace")


def encode_notes(notes: list[tuple[str, object]]) -> bytes:
    return b"".join(encode_text(f"{key}={value}") + b"\0" for key, value in notes)


def decode_notes(payload: bytes) -> list[tuple[str, str]]:
    pairs = (note.partition("=") for note in payload.decode(errors="replace").split("\0") if note)
    return [(key, value) for key, _, value in pairs]


def find_space(name: str, names: tuple[str, ...] = SPACES) -> int:
    """The number of the space with this name, in any case."""
    for number, known in enumerate(names):
        if known.lower() == str(name).strip().lower():
            return number
    raise MemtraceError(f"there is no space {name!r}; the spaces are {', '.join(names)}")
