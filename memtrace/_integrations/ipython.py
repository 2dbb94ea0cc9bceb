"""%load_ext memtrace, which brings the %%memtrace cell magic."""

from __future__ import annotations

import ast
import base64
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from memtrace._errors import MemtraceError
from memtrace._integrations.scratch import scratch_trace
from memtrace._jobs.jobs import survey
from memtrace._report.layout import Section, as_text
from memtrace._report.markup import as_html
from memtrace._report.sections.holders import Detail
from memtrace._report.summary import summary_of


def load_ipython_extension(shell: Any) -> None:
    """Registers the cell magic. IPython calls it for %load_ext."""

    def memtrace(line: str, cell: str) -> object:
        """Runs the cell, then shows its peaks, the lines that hold them, and a plot."""
        if line.strip():
            raise UsageError("%%memtrace takes no arguments")
        if shell.should_run_async(cell, transformed_cell=shell.transform_cell(cell)):
            raise UsageError(
                "%%memtrace cannot await; put `with memtrace.trace():` around the code"
            )
        statements, last_value = _compile(shell, cell)
        with scratch_trace(_show):
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(last_value, shell.user_global_ns, shell.user_ns)

    shell.register_magic_function(memtrace, "cell")


def _compile(shell: Any, cell: str) -> tuple[Any, Any]:
    """The cell's statements, and the expression whose value it shows."""
    # IPython drops blank lines at the start. With those and the magic's own line put back, line
    # numbers are the editor's.
    blank = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * (1 + blank) + shell.transform_cell(cell).lstrip("\n")
    number = len(shell.history_manager.input_hist_raw) - 1
    name = shell.compile.cache(source, number, raw_code=source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = ast.parse("None", mode="eval")
    if tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
        last = ast.Expression(tree.body.pop().value)
    return shell.compile(tree, name, "exec"), shell.compile(last, name, "eval")


def _show(path: str | None) -> None:
    sections, picture = [Section("memtrace", ["This cell allocated no arrays."])], None
    if path:
        jobs = survey([path]).jobs
        sections = summary_of(jobs[0].members[0].model(), Detail())
        sections[0].title = "memtrace: this cell"
        try:
            from memtrace._report.plot import picture_of

            picture = picture_of(jobs, "png", dpi=80)
        except MemtraceError as error:
            sections.append(Section("No plot", [str(error)]))
    # Notebooks would otherwise take text between dollar signs for a formula.
    page = f'<div class="tex2jax_ignore mathjax_ignore">{as_html(sections)}</div>'
    display({"text/plain": as_text(sections), "text/html": page}, raw=True)
    if picture:
        display({"image/png": base64.b64encode(picture).decode(), "text/plain": ""}, raw=True)
