"""The cause that a scan gives for each way in which a block is kept."""

from scans import answers


def test_closures_caches_and_exceptions(scan_of):
    scan = scan_of("""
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
            scan()
    """)
    assert answers(scan, 6) == [
        ("closure", "callbacks[*] → on_step → image"),
        ("closure", "on_step → image"),
        ("cache", "transfer"),
        ("cache", "Optics.pupil"),
        ("exception", "errors[*] → fail → inputs"),
        ("exception", "inputs", "fail"),
    ]


def test_a_cache_is_not_blamed_for_an_argument_that_has_an_owner(scan_of, lab):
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
    scan = scan_of("""
        import sys
        sys.path.append(__file__.replace("job.py", "site-packages"))
        import library
        from library import accepts

        library.root, mine = library.deep(new(1)), library.deep(new(2))
        library.Server(new(3))
        scan()
    """)
    assert answers(scan, 3) == [
        ("variable", "library.root.a.b.c.d.e.f.data[*]"),
        ("variable", "mine.a.b.c.d.e.f.data[*]"),
        ("cache", "library.accepts"),
    ]
    assert scan.of_kib(2).also == [("library.accepts", "")]


def test_garbage_is_named_by_its_cycle(scan_of):
    scan = scan_of("""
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
        scan()
    """)
    assert answers(scan, 4) == [
        ("garbage", "Solver → on_step → Solver"),
        ("garbage", "Node → parent → Node → children → Node"),
        ("garbage", "list → list"),
        ("garbage", "walk → walk"),
    ]
    assert (scan.of_kib(1).shape, scan.of_kib(1).dtype) == ("1024", "uint8")


def test_views_are_the_cause_only_while_they_cover_less_than_half(scan_of):
    scan = scan_of("""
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
        scan()
    """)
    assert answers(scan, 9) == [
        *(("view", "row"), ("variable", "half"), ("variable", "whole"), ("variable", "rows[*]")),
        *(("view", "same[*]"), ("view", "column"), ("view", "spread"), ("view", "nothing")),
        ("variable", "reshaped"),
    ]
    covered = [scan.of_kib(kib).view_bytes for kib in range(1, 9)]
    assert covered == ["64", None, None, None, "320", "64", "448", "0"]
    shapes = [(scan.of_kib(kib).shape, scan.of_kib(kib).dtype) for kib in range(1, 10)]
    assert shapes == [*((f"16,{kib << 4}", "float32") for kib in range(1, 9)), ("4,576", "float32")]


def test_what_runs_is_temporary_and_what_c_holds_is_unknown(scan_of, lab):
    library = """
        def transform(array, make, then):
            work = make(4)
            then()
    """
    lab.write(library, "site-packages/library.py")
    scan = scan_of("""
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
            library.transform(mine[0][0], new, scan)

        thread = threading.Thread(target=leak)  # whose stacks end with it
        thread.start()
        thread.join()
        (new(2), [new(3)], list(map(lambda _: main(), [0])))
    """)
    assert answers(scan, 5) == [
        ("unknown", None),
        ("temporary", None),
        ("temporary", None),
        ("temporary", "work", "transform"),
        ("variable", "mine[*][*]", "main"),
    ]
