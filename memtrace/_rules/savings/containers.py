"""Which steps of a keeper's path the user's code can assign to or delete.

A path does not say what kind of object each step is in. A named tuple refuses `point.x = None`,
and a library's subclass of dict may refuse `del out['x']`. So the source must show that it works.
"""

from __future__ import annotations

from memtrace._format.outline import DICT_DISPLAY, UNNAMED, Statement, is_name_like
from memtrace._model.source import Chain, Function, Source, chain_of

_DICTS = {DICT_DISPLAY, "dict", "defaultdict", "OrderedDict"}
_NAMESPACES = {"SimpleNamespace", "Namespace"}


def releasable_part(source: Source, path: str, must_prove: bool, file: str = "") -> Chain:
    """As much of a path as can be assigned to: no item of a tuple, nor a library's attribute.

    Without proof, any attribute will do that the source assigns. With `file`, that file must.
    """
    chain = chain_of(path)
    for length, step in enumerate(chain[1:], 1):
        files = {f.file for _, f, _ in source.bindings.get(step, [])} if step[0] == "." else set()
        if file and files and file not in files:
            return chain[:length]
        if (must_prove or not files) and not _can_assign(source, chain[length - 1], step):
            return chain[:length]
    return chain


def is_plain_dict(source: Source, step: str) -> bool:
    """Whether the name, attribute or item is always a dict of Python's own."""
    return _is_made_by(source, step, _DICTS)


def _can_assign(source: Source, owner: str, step: str) -> bool:
    bound = [chain for chain, _, _ in source.bindings.get(step, [])]
    is_assigned = any(chain[-2:] == (owner, step) for chain in bound)
    if step.startswith("['"):
        return is_name_like(step[2:-2]) and (is_assigned or is_plain_dict(source, owner))
    if not step.startswith(".") or not bound:
        return False
    return is_assigned or _is_made_by(source, owner, source.classes | _NAMESPACES)


def _is_made_by(source: Source, step: str, names: set[str]) -> bool:
    if step not in source.makers:
        source.makers[step] = _Makers(source).of_step(step)
    makers = source.makers[step]
    return bool(makers) and makers <= names


class _Makers:
    """Finds the classes and library functions that a value can come from, or else `UNNAMED`.

    It goes by names alone, whichever function they are in, so it may find too many.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen: set[object] = set()

    def of_step(self, step: str) -> set[str]:
        """Those of a name, attribute or item."""
        if step in self._seen:
            return set()
        self._seen.add(step)
        found = set() if step in self._source.bindings else {UNNAMED}
        for _, function, statement in self._source.bindings.get(step, []):
            if statement.kind == "parameters":
                found |= {function.owner} if step == "self" else self._of_arguments(function)
            elif statement.kind == "assign":
                found |= self._of_value(statement)
            else:
                found.add(UNNAMED)
        return found

    def _of_value(self, statement: Statement) -> set[str]:
        if not statement.name:
            if statement.kind == "return" and len(statement.reads) == 1 and not statement.calls:
                return self.of_step(chain_of(statement.reads[0])[-1])
            return {UNNAMED} if statement.reads else set()  # a constant holds no array
        name = statement.name.rpartition(".")[2]
        functions = self._source.functions_called_as(name)
        if name in self._source.classes or not functions:
            return {name}
        new = [function for function in functions if function not in self._seen]
        self._seen.update(new)
        returns = (s for function in new for s in function.statements() if s.kind == "return")
        return {maker for statement in returns for maker in self._of_value(statement)}

    def _of_arguments(self, function: Function) -> set[str]:
        """Those of all that the statements which call it read."""
        name = function.called_as
        calls = [statement for _, statement in self._source.mentions.get(name, [])]
        found = set() if calls and all(name in call.calls for call in calls) else {UNNAMED}
        for call in calls:
            for step in {chain_of(read)[-1] for read in call.reads}:
                if step.lstrip(".") in self._source.classes:
                    found.add(step.lstrip("."))
                elif step.lstrip(".") != name:
                    found |= self.of_step(step)
        return found
