"""The C files and their folders depend one way, as import-linter checks for the Python modules.

A .c file and its header count as one. It depends on those that it includes, and on those that
define a symbol that it uses, so a circle cannot hide in a shared header.
"""

import graphlib
import re
import subprocess
import sysconfig
from collections import defaultdict
from pathlib import Path

import pytest
from lab import TESTS

PACKAGE = TESTS.parent / "memtrace"
INCLUDE_FOLDERS = ("_format/native", "_record/native", ".")


def symbols(source, folders, scratch):
    """The external symbols that the file defines, and those that it needs."""
    includes = [f"-I{folder}" for folder in (*folders, sysconfig.get_path("include"))]
    subprocess.run(["cc", "-c", "-w", *includes, source, "-o", scratch / "unit.o"], check=True)
    listing = subprocess.check_output(["nm", "-gP", scratch / "unit.o"], text=True)
    kinds = dict(line.split()[:2] for line in listing.splitlines())
    needed = {name for name, kind in kinds.items() if kind == "U"}
    return kinds.keys() - needed, needed


def dependencies(root, scratch):
    """Pairs of a file and one that it depends on, each as its path from `root` without a suffix."""
    folders = [root / folder for folder in INCLUDE_FOLDERS]
    pairs, uses, definers = set(), [], defaultdict(list)
    for path in root.rglob("*.[ch]"):
        for name in re.findall(r'#include "(.*)"', path.read_text()):
            found = [f / name for f in (path.parent, *folders) if (f / name).exists()]
            pairs |= {(path, header.resolve()) for header in found[:1]}  # the rest are CPython's
        if path.suffix == ".c":
            defined, needed = symbols(path, folders, scratch)
            uses += [(path, name) for name in needed]
            for name in defined:
                definers[name].append(path)
    pairs |= {(path, definer) for path, name in uses for definer in definers[name]}
    return {tuple(path.relative_to(root).with_suffix("") for path in pair) for pair in pairs}


def circle(pairs):
    """One circle among the pairs, with each member before what it depends on, or None."""
    graph = graphlib.TopologicalSorter()
    for user, used in sorted(pairs):
        if user != used:
            graph.add(str(used), str(user))
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return dependencies(PACKAGE.resolve(), tmp_path_factory.mktemp("objects"))


def test_files_and_folders_form_no_circle(pairs):
    assert (Path("_exit/native/reporter"), Path("_record/native/base/streams")) in pairs
    assert circle(pairs) is None
    assert circle((user.parent, used.parent) for user, used in pairs) is None


def test_a_circle_through_a_shared_header_is_found(lab):
    lab.write("void a(void), b(void);", "shared.h")
    lab.write('#include "shared.h"\nvoid a(void) { b(); }', "a.c")
    lab.write('#include "shared.h"\nvoid b(void) { a(); }', "b.c")
    assert set(circle(dependencies(lab.folder.resolve(), lab.folder))) == {"a", "b"}
