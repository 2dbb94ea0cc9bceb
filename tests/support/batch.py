"""Traces, patches and runs again many small programs, in one process for each of those steps."""

import json
import textwrap

RUNNER = """
    import contextlib, gc, glob, io, json, runpy, sys, types, launches, memtrace
    _, folder, explains, *inputs = sys.argv
    gc.freeze()
    results = []
    with contextlib.nullcontext() if explains else memtrace.trace(dir="again"):
        for path in sorted(glob.glob(f"{folder}/*/job.py")):
            results.append({})
            sys.modules["job"] = types.ModuleType("job")  # as if it had been imported
            sys.modules["job"].__file__ = path
            for text in inputs:
                sys.argv[1:] = [text]
                scope = memtrace.trace(explain=True, dir=path[:-6]) if explains else memtrace.region("")
                with contextlib.redirect_stdout(io.StringIO()) as output, scope as used:
                    runpy.run_path(path, run_name="__main__")
                    gc.collect()
                peaks = {} if explains else {space: used.peak(space) for space in ("Cuda", "Host")}
                results[-1][text] = output.getvalue(), peaks
    print(json.dumps(results))
    """
PATCHER = """
    import glob, sys
    from memtrace._cli.main import main
    for folder in sorted(glob.glob("programs/*")):
        sys.argv[1:] = ["patch", folder]
        assert main() == 0
    """


class Batch:
    """Each program may read one input, as sys.argv[1]. It is explained with the input 0."""

    def __init__(self, lab, programs):
        self._lab = lab
        self.paths = [
            lab.write(text, f"programs/{at:03}/job.py") for at, text in enumerate(programs)
        ]
        self._runner = lab.write(RUNNER, "site-packages/runner.py"), lab.folder / "programs"

    def explain(self):
        """The summary of each program."""
        self._lab.python(*self._runner, "explain", 0)
        summary = self._lab.summary(*self._lab.files("programs/*/*.memtrace"))
        return sorted(summary["processes"], key=lambda process: process["start_time"])

    def run(self, *inputs):
        """For each program, what it prints for each input; and its peaks for the first."""
        results = json.loads(self._lab.python(*self._runner, "", *inputs).stdout)
        printed = [[output for output, _ in result.values()] for result in results]
        return printed, [result[str(inputs[0])][1] for result in results]

    def patch(self):
        """Applies what `memtrace patch` prints."""
        diff = self._lab.python("-c", textwrap.dedent(PATCHER)).stdout
        self._lab.run("patch", "-p1", "--fuzz=0", input=diff)
