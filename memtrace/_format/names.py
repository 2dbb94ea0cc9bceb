"""File names: HOST-PID.memtrace, HOST-PID.mem_events and HOST-PID-SPACE.memspace_usage."""

from memtrace._format.spaces import SPACES

TRACE_SUFFIX = ".memtrace"
USAGE_SUFFIX = ".memspace_usage"
EVENTS_SUFFIX = ".mem_events"
TIMELINE_HEADER = "# Space {}\n# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)\n"


def timeline_ending(space: str) -> str:
    """What follows HOST-PID in the name of a space's timeline."""
    return f"-{space}{USAGE_SUFFIX}"


# What follows HOST-PID in the names of a process's files. The trace comes first.
ENDINGS = (TRACE_SUFFIX, EVENTS_SUFFIX, *map(timeline_ending, SPACES))
