"""Whether a function's callers need what it would release.

A release inside a function runs in each call, not only in the one that made the last use.
"""

from __future__ import annotations

from collections.abc import Sequence

from memtrace._model.savings.liveness import Variable
from memtrace._model.savings.source import MODULE, Function, Site


def is_needed_by_callers(variable: Variable, stack: Sequence[Site | None]) -> bool:
    """`stack` begins with the site that releases. None stands for a frame without an outline."""
    if variable.local_to or not stack[0] or stack[0].function.name == MODULE:
        return False
    return variable.is_needed_after(stack[1:]) or _by_any_call(variable, stack[0].function, set())


def _by_any_call(variable: Variable, function: Function, seen: set[Function]) -> bool:
    if function in seen or function.name == MODULE:
        return False
    seen.add(function)
    name = function.called_as
    mentions = variable.source.mentions.get(name, [])
    # What is passed as a value, or never named, is called by others as often as they like.
    is_counted = mentions and all(name in statement.calls for _, statement in mentions)
    return (name in variable.readers and not is_counted) or any(
        variable.is_needed_from(caller, statement) or _by_any_call(variable, caller, seen)
        for caller, statement in mentions
    )
