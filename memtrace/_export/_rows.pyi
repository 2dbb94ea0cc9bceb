from memtrace._read.events import Integers

def format_rows(time: Integers, size: Integers, high_water: Integers, rss: Integers, /) -> bytes:
    """Rows of a .memspace_usage file, from contiguous columns of nanoseconds and bytes."""
