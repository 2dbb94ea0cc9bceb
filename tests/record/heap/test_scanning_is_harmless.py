"""Scanning the heap changes nothing, whatever is in it."""

import pytest
from lab import KIB, MIB
from scans import ALLOCATE, EXIT, FAILURE, FREE, PEAK, REQUEST, events, scans_in

SCAN = """
        import numpy as np
        from memtrace._record import _core, session

        def scan():
            return _core.heap_scan(session.running[0].recorder)
"""
LIBRARIES = ["numpy", pytest.param("cupy", marks=pytest.mark.cupy)]


def run(lab, source, *flags, **options):
    result = lab.memtrace("run", *flags, lab.write(SCAN + source), **options)
    return result.stdout, scans_in(lab.file())


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_same_blocks_are_freed_at_the_same_events(lab, library):
    """The collector runs by itself here, so any object that a scan made would shift it."""
    source = f"""
        import functools, gc, random, sys, weakref
        import {library} as xp

        class Holder:
            def __init__(self, array):
                self.array = array

        @functools.lru_cache(4)
        def cached(size):
            return xp.empty(size, "u1")

        def produce(size):
            waiting = xp.empty(size, "u1")
            yield

        def step(size, choice):
            local = xp.empty(size, "u1")
            weakref.finalize(local, print, "freed", size)
            holder = Holder(local[: size // 4])
            sys.argv[1] == "scan" and scan()
            del local
            if choice == 0:
                holder.me = holder
            elif choice == 1:
                kept[size % 5] = lambda: holder
            elif choice == 2:
                cached(size)
            elif choice == 3:
                kept[size % 5] = generator = produce(size)
                next(generator)
            else:
                raise ValueError

        kept, choices = {{}}, random.Random(1)
        xp.empty(1)
        gc.collect()
        gc.set_threshold(20, 2, 2)
        for size in range(1 << 20, 2 << 20, 16411):
            try:
                step(size, choices.randrange(5))
            except ValueError as error:
                kept["error"] = error
            print(gc.get_count())
    """
    lab.write(SCAN + source)
    runs = []
    for flags, word in (([], "leave"), (["--explain"], "scan")):
        output = lab.memtrace("run", "--dir", word, *flags, "job.py", word).stdout
        path = lab.file(f"{word}/*.memtrace")
        moves = [(kind, size) for kind, size, *_ in events(path) if kind in (ALLOCATE, FREE)]
        runs.append((output, moves, [scan.reason for scan in scans_in(path)]))
    (output, moves, no_scans), (scanned_output, scanned_moves, scans) = runs
    assert (no_scans, scans.count(REQUEST), PEAK in scans) == ([], 64, True)
    assert scanned_moves == moves and len(moves) > 100
    assert scanned_output == output


def test_no_code_of_the_program_runs_and_no_object_is_touched(lab):
    output, (scan,) = run(
        lab,
        """
        import gc, sys

        calls = []

        def noted(name):
            return lambda *arguments: calls.append(name) or 1

        NAMES = "repr str eq hash len iter index bool del getattribute getattr getitem".split()
        SPIES = {f"__{name}__": noted(name) for name in NAMES}
        SPIES.update({name: property(noted(name)) for name in ("shape", "dtype", "base", "__class__")})
        Meta = type("Meta", (type,), {"__repr__": noted("repr"), "__getattr__": noted("getattr")})
        Spy, Key = Meta("Spy", (), SPIES), Meta("Key", (str,), SPIES)
        Mapping, Array = Meta("Mapping", (dict,), SPIES), Meta("Array", (np.ndarray,), SPIES)

        class Plain:
            pass

        def main():
            spy, plain = Spy(), Plain()
            spy.array = Array((2, 512), "u1")
            plain.table = Mapping({Key("key"): np.empty(2 << 10, "u1")})
            spy.keyed = {Spy(): spy.array}
            garbage = Spy()
            garbage.me, garbage.array = garbage, np.empty(3 << 10, "u1")
            del garbage
            facts = lambda: (len(gc.get_objects()), sys.getrefcount(plain.table), gc.get_stats())
            before = facts()
            calls.clear()
            count = gc.get_count()
            count = gc.get_count()[0]
            scan()
            count -= gc.get_count()[0]
            print(calls, count, facts()[1:] == before[1:])
            print([type(part).__name__ for part in gc.get_referents(plain)])

        gc.disable()
        main()
        """,
    )
    assert output == "[] 0 True\n['Mapping', 'type']\n"
    assert [scan.of_kib(kib).path for kib in (1, 2, 3)] == [
        *("spy.array", "plain.table['key']", "Spy → me → Spy")
    ]
    assert scan.of_kib(1).shape == "2,512"


def test_chains_a_million_long_need_no_stack(lab):
    _, (scan,) = run(
        lab,
        """
        import gc, os, threading

        class Link:
            __slots__ = ("next",)

        def chain(end):
            for _ in range(1_000_000):
                link = Link()
                link.next, end = end, link
            return end

        gc.disable()
        links, nested, ring = chain(np.empty(1 << 10, "u1")), np.empty(2 << 10, "u1"), []
        for _ in range(1_000_000):
            nested = (nested,)
        ring += [chain(ring), np.empty(3 << 10, "u1")]
        del ring
        threading.stack_size(256 << 10)
        thread = threading.Thread(target=scan)
        thread.start()
        thread.join()
        os._exit(0)
        """,
    )
    assert [scan.of_kib(kib).path for kib in (1, 2, 3)] == [
        "links.next.next….next",
        "nested" + "[*]" * 9 + "…[*]",
        "Link → next → Link → next → Link → next → Link → next → … → Link",
    ]


def test_huge_containers_give_few_groups_and_exact_sums(lab):
    _, (scan,) = run(
        lab,
        """
        numbers = [0.5] * 5_000_000
        by_name = {str(n): np.empty(16, "u1") for n in range(200_000)}
        repeated = [np.empty(1 << 10, "u1")] * 1_000_000
        scan()
        """,
    )
    assert scan.of_kib(1).path == "repeated[*]"
    small = [block for block in scan.blocks if block.path == "by_name[*]"]
    assert (sum(b.bytes for b in small), sum(b.count for b in small)) == (3_200_000, 200_000)
    assert len(scan.blocks) == 4096 + 1


def test_busy_threads_are_scanned_safely(lab):
    _, scans = run(
        lab,
        """
        import sys, threading

        def churn():
            steady, table = np.empty(7 << 10, "u1"), {}
            started.wait()
            while not stop:
                for n in range(50):
                    objects = np.empty(n + 1, object)
                    objects[:] = [[np.ones(n + 1)] for _ in objects]
                    objects.resize(2 * n + 2, refcheck=False)
                    table[n % 7] = objects, np.sort(np.arange(20_000.0)[::-1])
                    threading.Thread(target=np.ones, args=[9]).start()

        sys.setswitchinterval(1e-5)
        stop, started = False, threading.Barrier(4)
        threads = [threading.Thread(target=churn) for _ in range(3)]
        for thread in threads:
            thread.start()
        started.wait()
        done = 0
        while done < 40:
            done += scan()
        stop = True
        """,
        "--explain",
    )
    asked = [scan for scan in scans if scan.reason == REQUEST]
    steady = [[b.function for b in scan.blocks if b.path == "steady"] for scan in asked]
    assert steady == 40 * [3 * ["churn"]]


def test_an_array_of_objects_is_not_read_while_it_moves(lab):
    _, scans = run(
        lab,
        """
        objects = np.empty(1 << 17, object)
        objects[0] = np.empty(1 << 10, "u1")
        for power in range(18, 22):
            objects.resize(1 << power, refcheck=False)
        """,
        "--explain",
    )
    assert max(b.bytes for scan in scans if scan.reason == PEAK for b in scan.blocks) == 16 * MIB
    assert scans[-1].reason == EXIT and scans[-1].of_kib(1).path == "objects[*]"


def test_a_finaliser_may_trigger_a_scan_while_its_container_is_being_freed(lab):
    _, scans = run(
        lab,
        """
        class Dying:
            def __init__(self, inner=None):
                self.array, self.inner = np.empty(2 << 10, "u1"), inner

            def __del__(self):
                scan()

        def returns():
            first, second = Dying(), Dying()

        def yields():
            first, second = Dying(), Dying()
            yield

        steady = np.empty(1 << 10, "u1")
        returns(), next(yields()), list(yields())
        [Dying(), (Dying(), {1: Dying(Dying())})].clear()
        objects = np.array([Dying(Dying()), (Dying(), Dying()), Dying(), Dying()], object)
        objects[:2] = None
        del objects
        """,
    )
    assert [scan.of_kib(1).path for scan in scans] == 16 * ["steady"]


def test_no_scan_happens_inside_the_collector(lab):
    output, scans = run(
        lab,
        """
        import gc

        class Cycle:
            def __del__(self):
                kept.append(np.empty(2 << 20, "u1"))
                print(scan())

        kept, cycle = [], Cycle()
        cycle.me = cycle
        del cycle
        gc.collect()
        kept.append(np.empty(1 << 10, "u1"))
        """,
        "--explain",
    )
    assert output == "False\n"
    assert scans[0].reason == PEAK and scans[0].of_kib(2 * KIB).path == "kept[*]"


@pytest.mark.no_sanitizer
def test_a_scan_without_memory_is_abandoned(lab):
    output, scans = run(
        lab,
        """
        import resource

        lists = [[] for _ in range(1_000_000)]
        array = np.empty(1 << 10, "u1")
        pages = int(open("/proc/self/statm").read().split()[0])
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (8 << 20), limits[1]))
        try:
            np.empty(64 << 20, "u1")
        except MemoryError:
            print(scan())
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(scan())
        """,
    )
    assert output == "False\nTrue\n"
    assert FAILURE not in [scan.reason for scan in scans] and scans[0].of_kib(1).path == "array"
