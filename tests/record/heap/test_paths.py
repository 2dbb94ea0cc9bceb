"""Paths and causes, for each way in which Python can hold an array. A block is known by its KiB."""

import textwrap

import pytest
from looks import FAILURE, looks_in

PRELUDE = """
import {library} as xp

def new(kib):
    return xp.empty(kib << 10, "u1")

def look():
    try:
        xp.empty(1 << 50, "u1")
    except MemoryError:
        pass
"""


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.cupy)])
def look_at(request, lab):
    """Runs a program, and gives the look that its call of look() brought about."""

    def run(source):
        lab.memtrace(
            "run", lab.write(PRELUDE.format(library=request.param) + textwrap.dedent(source))
        )
        (look,) = [look for look in looks_in(lab.file()) if look.reason == FAILURE]
        return look

    return run


def answers(look, count):
    blocks = [look.of_kib(kib) for kib in range(1, count + 1)]
    return [(b.cause, b.path, b.function) if b.function else (b.cause, b.path) for b in blocks]


def test_attributes_and_containers_read_as_python(look_at):
    look = look_at("""
        import collections, dataclasses, functools, threading, types, typing
        import numpy

        class Plain:
            shared = new(1)
            def __init__(self, array):
                self.before, self.array = 0, array

        @dataclasses.dataclass(slots=True)
        class Slotted:
            field: object

        class Pair(typing.NamedTuple):
            left: object
            right: object

        class Stack(list):
            pass

        def with_default(array=new(2)):
            pass

        plain, with_dict, slotted, pair = Plain(new(3)), Plain(new(4)), Slotted(new(5)), Pair(0, new(6))
        vars(with_dict)
        monitor = types.SimpleNamespace(profiles=[(new(7),) for _ in range(3)])
        config = {"weights": new(8), "x" * 33: new(9), 7: new(10), "it's": new(11), "größe": new(12)}
        results = {f"case {n}": new(13) for n in range(4)}
        recent = collections.deque([new(14)])
        members = {Plain(new(15))}
        grid = numpy.empty((2, 2), object)
        grid[1, 1] = new(16)
        call = functools.partial(print, end=new(17))
        stack = Stack([new(18)])
        stack.top = new(19)
        local = threading.local()
        local.work = new(20)
        ordered = collections.OrderedDict(first=new(21))
        keyed = {Plain(new(22)): 0}
        walker = iter([new(23)])
        look()
    """)
    assert {cause for cause, _ in answers(look, 23)} == {"variable"}
    assert [path for _, path in answers(look, 23)] == [
        *("Plain.shared", "with_default.__defaults__[*]", "plain.array", "with_dict.array"),
        *("slotted.field", "pair.right", "monitor.profiles[*][*]", "config['weights']"),
        *("config[*]", "config[*]", "config[*]", "config['größe']", "results[*]", "recent[*]"),
        *("members[*].array", "grid[*]", "call.keywords['end']", "stack[*]", "stack.top"),
        *("local.work", "ordered['first']", "keyed.keys()[*].array", "walker…[*]"),
    ]
    assert look.of_kib(3).file.endswith("job.py")


def test_locals_of_threads_generators_and_coroutines_and_other_modules(look_at, lab):
    lab.write("tables = []", "helper.py")
    look = look_at("""
        import asyncio, threading
        import helper

        helper.tables.append(new(1))
        ready, done = threading.Event(), threading.Event()

        def work():
            scratch = new(2)
            ready.set()
            done.wait()

        def batches():
            batch = new(3)
            yield

        async def serve():
            request = new(4)
            await asyncio.sleep(1000)

        class Model:
            async def fit(self):
                self.state, shared = new(5), new(6)
                use = lambda: shared
                task = asyncio.create_task(serve())
                await asyncio.sleep(0)
                look()

        threading.Thread(target=work).start()
        ready.wait()
        source = batches()
        next(source)
        asyncio.run(Model().fit())
        done.set()
    """)
    assert answers(look, 6) == [
        ("variable", "helper.tables[*]"),
        ("variable", "scratch", "work"),
        ("variable", "batch", "batches"),
        ("variable", "request", "serve"),
        ("variable", "self.state", "Model.fit"),
        ("variable", "shared", "Model.fit"),
    ]
    assert look.of_kib(1).file.endswith("helper.py")


def test_closures_caches_and_exceptions(look_at):
    look = look_at("""
        import functools

        def make(image):
            step = 0
            def on_step():
                return step, image
            return on_step

        @functools.lru_cache(maxsize=8)
        def transfer(n):
            return new(3)

        class Optics:
            @functools.cache
            def pupil(self):
                return {"mask": new(4)}

        def fail(kib):
            inputs = new(kib)
            raise ValueError

        callbacks = [make(new(1)) for _ in range(3)]
        on_step = make(new(2))
        transfer(0), transfer(1), Optics().pupil()
        errors = []
        try:
            fail(5)
        except ValueError as error:
            errors.append(error)
        try:
            fail(6)
        except ValueError as error:
            look()
    """)
    assert answers(look, 6) == [
        ("closure", "callbacks[*] → on_step → image"),
        ("closure", "on_step → image"),
        ("cache", "transfer"),
        ("cache", "Optics.pupil"),
        ("exception", "errors[*] → fail → inputs"),
        ("exception", "inputs", "fail"),
    ]


def test_a_cache_is_not_blamed_for_an_argument_that_has_an_owner(look_at, lab):
    library = """
        import functools, types

        @functools.cache
        def accepts(handler):
            return True

        class Server:
            def __init__(self, array):
                self.data = {0: array}
                accepts(self.handle)
            def handle(self):
                pass

        def deep(array):
            owner = Server(array)
            for name in "fedcba":
                owner = types.SimpleNamespace(**{name: owner})
            return owner
    """
    lab.write(library, "site-packages/library.py")
    look = look_at("""
        import sys
        sys.path.append(__file__.replace("job.py", "site-packages"))
        import library
        from library import accepts

        library.root, mine = library.deep(new(1)), library.deep(new(2))
        library.Server(new(3))
        look()
    """)
    assert answers(look, 3) == [
        ("variable", "library.root.a.b.c.d.e.f.data[*]"),
        ("variable", "mine.a.b.c.d.e.f.data[*]"),
        ("cache", "library.accepts"),
    ]
    assert look.of_kib(2).also == [("library.accepts", "")]


def test_garbage_is_named_by_its_cycle(look_at):
    look = look_at("""
        import gc, threading

        class Solver:
            def __init__(self):
                self.state, self.on_step = new(1)[:8], self.log
            def log(self):
                pass

        class Node:
            pass

        def make_garbage():
            Solver(), Solver()
            parent, child = Node(), Node()
            parent.children, child.parent, child.data = [child], parent, new(2)
            loop = [new(3)]
            loop.append(loop)
            image = new(4)
            def walk():
                return image, walk

        gc.disable()
        gc.collect = lambda: 0  # which CuPy calls before it gives up
        make_garbage()
        look()
    """)
    assert answers(look, 4) == [
        ("garbage", "Solver → on_step → Solver"),
        ("garbage", "Node → parent → Node → children → Node"),
        ("garbage", "list → list"),
        ("garbage", "walk → walk"),
    ]
    assert (look.of_kib(1).shape, look.of_kib(1).dtype) == ("1024", "uint8")


def test_views_are_the_cause_only_while_they_cover_less_than_half(look_at):
    look = look_at("""
        def frame(kib):
            return xp.empty((16, kib << 4), "f4")

        row = frame(1)[0]
        half = frame(2)[:8]
        whole = frame(3)
        also_row = whole[0]
        rows = list(frame(4))
        same = [f[0] for f in [frame(5)] for _ in range(100)]
        column = frame(6)[:, 0]
        spread = xp.broadcast_to(frame(7)[0], (1000, 7 << 4))
        nothing = frame(8)[16:]
        reshaped = frame(9).reshape(4, -1)
        look()
    """)
    assert answers(look, 9) == [
        *(("view", "row"), ("variable", "half"), ("variable", "whole"), ("variable", "rows[*]")),
        *(("view", "same[*]"), ("view", "column"), ("view", "spread"), ("view", "nothing")),
        ("variable", "reshaped"),
    ]
    covered = [look.of_kib(kib).view_bytes for kib in range(1, 9)]
    assert covered == ["64", None, None, None, "320", "64", "448", "0"]
    shapes = [(look.of_kib(kib).shape, look.of_kib(kib).dtype) for kib in range(1, 10)]
    assert shapes == [*((f"16,{kib << 4}", "float32") for kib in range(1, 9)), ("4,576", "float32")]


def test_every_other_keeper_is_listed_or_the_list_is_marked(look_at):
    look = look_at("""
        import ctypes, types

        def inner(parameter, holder):
            look()

        def outer():
            passed = new(1)
            inner(passed, box)

        first = second = new(2)
        box = types.SimpleNamespace(array=new(3))
        whole = new(4)
        parts = [whole[:8], whole[8:]]
        alone, leaked, popular = new(5), new(6), new(7)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(leaked))
        globals().update({f"name{n}": popular for n in range(20)})
        outer()
    """)
    assert [(look.of_kib(kib).path, look.of_kib(kib).also) for kib in range(1, 7)] == [
        ("passed", [("parameter", "inner")]),
        ("first", [("second", "")]),
        ("box.array", [("holder.array", "inner")]),
        ("whole", [("parts[*]", "")]),
        ("alone", []),
        ("leaked", [("?",)]),
    ]
    assert ("?",) in look.of_kib(7).also


def test_what_runs_is_temporary_and_what_c_holds_is_unknown(look_at, lab):
    library = """
        def transform(array, make, then):
            work = make(4)
            then()
    """
    lab.write(library, "site-packages/library.py")
    look = look_at("""
        import ctypes, sys, threading
        sys.path.append(__file__.replace("job.py", "site-packages"))
        import library

        def leak():
            # These take the addresses of dead arrays, which may still lie on the main stack.
            spare = [xp.empty(0) for _ in range(3000)]
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(new(1)))
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(spare))

        def main():
            mine = [[new(5)]]
            library.transform(mine[0][0], new, look)

        thread = threading.Thread(target=leak)  # whose stacks end with it
        thread.start()
        thread.join()
        (new(2), [new(3)], list(map(lambda _: main(), [0])))
    """)
    assert answers(look, 5) == [
        ("unknown", None),
        ("temporary", None),
        ("temporary", None),
        ("temporary", "work", "transform"),
        ("variable", "mine[*][*]", "main"),
    ]


def test_what_the_running_call_was_given_has_no_further_keeper(look_at, lab):
    library = """
        def inner(*operands, xp, **options):
            try:
                xp.empty(1 << 50, "u1")
            except MemoryError:
                pass
        def decorated(*args, **kwargs):
            inner(*args, **kwargs)
        def wait(*operands, started, over):
            started.set()
            over.wait()
    """
    lab.write(library, "site-packages/library.py")
    look = look_at("""
        import sys, threading
        sys.path.append(__file__.replace("job.py", "site-packages"))
        import library

        plain, listed, named, nested, elsewhere = (new(kib) for kib in range(1, 6))
        started, over = threading.Event(), threading.Event()
        threading.Thread(target=lambda: library.wait(elsewhere, started=started, over=over)).start()
        started.wait()
        library.decorated(plain, [listed], out=named, pairs=[(nested, 0)], xp=xp)
        over.set()
    """)
    assert [(look.of_kib(kib).path, look.of_kib(kib).also) for kib in range(1, 6)] == [
        ("plain", []),
        ("listed", []),
        ("named", []),
        ("nested", []),
        ("elsewhere", [("?",)]),
    ]


def test_links_of_a_long_chain_are_kept_alike(look_at):
    look = look_at("""
        class Link:
            def __init__(self, next):
                self.next, self.value = next, new(1)

        head = None
        for _ in range(100):
            head = Link(head)
        look()
    """)
    paths = [block.path for block in look.blocks]
    assert {path: paths.count(path) for path in paths} == {
        "head.value": 1,
        "head.next.value": 1,
        "head.next.next.value": 1,
        "head.next.next….value": 97,
    }


def test_a_failure_tells_the_array_that_was_wanted(look_at):
    look = look_at("""
        try:
            xp.empty((1 << 20, 3, 1 << 25), "c8")
        except MemoryError:
            pass
    """)
    assert look.wanted == {"shape": "1048576,3,33554432", "dtype": "complex64"}
