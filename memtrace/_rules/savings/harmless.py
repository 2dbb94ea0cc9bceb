"""Which statements an allocation can be moved past, and still make the same array.

`cp.zeros(n)` depends on the current device, stream and allocator, and `torch.zeros(n)` on the
default dtype too. Any call might set those, so a statement is passed only if each of its calls is
known to do something else: it is one of a few plain built-ins, the trace shows it working on
arrays, or it is a function of the user's whose every statement is harmless in turn.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from memtrace._format.outline import SETS_ITEM, SUSPENDS, UNNAMED, Statement, chain_text
from memtrace._format.spaces import CUDA_UVM, TORCH_CUDA
from memtrace._model.source import Function, Site, chain_of
from memtrace._read.events import Integers
from memtrace._read.frames import Frame
from memtrace._rules.savings.context import Context

_BUILT_INS = {
    *("abs", "bool", "dict", "divmod", "enumerate", "float", "format", "int", "isinstance", "len"),
    *("list", "max", "min", "print", "range", "repr", "reversed", "round", "set", "slice"),
    *("sorted", "str", "sum", "tuple", "zip"),
}
_HOST_MODULES = {"math", "np", "numpy", "time"}
_METHODS = {
    *(".append", ".extend", ".format", ".items", ".keys", ".values", SETS_ITEM),
    *(".item", ".ravel", ".reshape", ".squeeze", ".transpose", ".view"),
}
_START_OF_CALL = re.compile(r"[\w.]+(?=\()")


class Harmless:
    """Judges statements by a context's source and trace."""

    def __init__(self, context: Context) -> None:
        self._context, self._source = context, context.source
        self._verdicts: dict[Function, bool] = {}

    def can_pass(self, site: Site, blocks: Integers, statement: Statement) -> bool:
        """Whether the site's assignment, which made these blocks, can be put below a later one."""
        context = self._context
        within = context.is_within(site.frame, statement.first, statement.last)
        within[0] = False  # an allocation without a stack is not this statement's
        devices = np.unique(context.blocks["device"][blocks]).tolist()
        for stack, space, device in context.history.placements:
            if within[stack] and (space == CUDA_UVM or device not in devices):
                return False
        # What it ran through a variable or an operator, such as model(x), shows only in the trace.
        entered = {
            inner.function
            for stack in np.flatnonzero(within).tolist()
            for inner in map(self._source.site, _inside(context.frames(stack), site.frame))
            if inner
        }
        return self._is_harmless([statement]) and all(map(self._is_harmless_call, entered))

    def _is_harmless_call(self, function: Function) -> bool:
        if function not in self._verdicts:
            self._verdicts[function] = self._is_harmless(function.body)
        return self._verdicts[function]

    def _is_harmless(self, block: Sequence[Statement]) -> bool:
        """Looks at the block, and at each function of the user's that it may run."""
        bodies = [block, *(function.body for function in self._source.functions_run_by(block))]
        return all(
            part.kind not in ("with", "class")
            and SUSPENDS not in part.reads
            and all(map(self._is_known, self._callees(part)))
            and not any(map(self._is_setting_of_a_module, part.binds))
            for body in bodies
            for statement in body
            for part in statement.walk(False)
        )

    def _is_setting_of_a_module(self, bound: str) -> bool:
        """Such as `library.config.device`, whose setter cannot be seen."""
        chain = chain_of(bound)
        return len(chain) > 1 and not self._is_variable(chain[0])

    def _callees(self, statement: Statement) -> Sequence[str]:
        """An older outline does not say, so there it is all that is not a plain variable."""
        if statement.callees is not None:
            return statement.callees
        return [r for r in statement.reads if r in statement.calls or not self._is_variable(r)]

    def _is_variable(self, name: str) -> bool:
        bindings = self._source.bindings.get(name, [])
        return any(statement.kind not in ("def", "class") for _, _, statement in bindings)

    def _is_known(self, callee: str) -> bool:
        """The statements of a function of the user's are judged apart."""
        chain = chain_of(callee)
        if callee in self._array_calls:
            return True
        if len(chain) == 1 and self._is_variable(callee):
            return False
        if len(chain) == 1:
            return callee in _BUILT_INS or bool(self._source.functions_called_as(callee))
        if chain[0] == "self" and len(chain) == 2 and self._source.functions_called_as(chain[1]):
            return True
        return chain[-1] in _METHODS or (
            chain[0] in _HOST_MODULES and not self._is_variable(chain[0])
        )

    @cached_property
    def _array_calls(self) -> set[str]:
        """The callees that were seen to make or use a block of this space."""
        blocks = self._context.blocks
        stacks = np.concatenate([blocks["stack"], blocks["use_stack"], blocks["early_stacks"].flat])
        found = set()
        for stack in np.unique(stacks[stacks > 0]).tolist():
            for frame in self._context.frames(stack):
                if self._source.site(frame) or frame.function.endswith(("comp>", "<genexpr>")):
                    found.add(_callee_of(frame.expression))
                elif not self._is_array_code(frame):
                    break
        return found - {UNNAMED}

    def _is_array_code(self, frame: Frame) -> bool:
        """For a frame without an outline. Around PyTorch, packages do set its defaults, and no
        event shows that."""
        if self._context.history.space == TORCH_CUDA:
            return frame.package == "torch"
        system = tuple(folder + "/" for folder in self._context.process.system_folders)
        return bool(frame.package) or frame.file.startswith(system)


def _inside(frames: tuple[Frame, ...], around: Frame) -> Iterator[Frame]:
    """The frames that the function of `around` has called."""
    for frame in frames:
        if (frame.file, frame.function) == (around.file, around.function):
            return
        yield frame


def _callee_of(expression: str) -> str:
    """The chain that a frame's expression calls, as an outline writes it."""
    try:
        node = ast.parse(expression, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):  # it goes on in later lines
        start = _START_OF_CALL.match(expression)
        return start[0] if start else UNNAMED
    return (chain_text(node.func) if isinstance(node, ast.Call) else None) or UNNAMED
