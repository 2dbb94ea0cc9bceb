"""How a path is written, for each way in which Python can hold an array."""

from scans import answers


def test_attributes_and_containers_read_as_python(scan_of):
    scan = scan_of("""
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
        scan()
    """)
    assert {cause for cause, _ in answers(scan, 23)} == {"variable"}
    assert [path for _, path in answers(scan, 23)] == [
        *("Plain.shared", "with_default.__defaults__[*]", "plain.array", "with_dict.array"),
        *("slotted.field", "pair.right", "monitor.profiles[*][*]", "config['weights']"),
        *("config[*]", "config[*]", "config[*]", "config['größe']", "results[*]", "recent[*]"),
        *("members[*].array", "grid[*]", "call.keywords['end']", "stack[*]", "stack.top"),
        *("local.work", "ordered['first']", "keyed.keys()[*].array", "walker…[*]"),
    ]
    assert scan.of_kib(3).file.endswith("job.py")


def test_locals_of_threads_generators_and_coroutines_and_other_modules(scan_of, lab):
    lab.write("tables = []", "helper.py")
    scan = scan_of("""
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
                scan()

        threading.Thread(target=work).start()
        ready.wait()
        source = batches()
        next(source)
        asyncio.run(Model().fit())
        done.set()
    """)
    assert answers(scan, 6) == [
        ("variable", "helper.tables[*]"),
        ("variable", "scratch", "work"),
        ("variable", "batch", "batches"),
        ("variable", "request", "serve"),
        ("variable", "self.state", "Model.fit"),
        ("variable", "shared", "Model.fit"),
    ]
    assert scan.of_kib(1).file.endswith("helper.py")


def test_links_of_a_long_chain_are_kept_alike(scan_of):
    scan = scan_of("""
        class Link:
            def __init__(self, next):
                self.next, self.value = next, new(1)

        head = None
        for _ in range(100):
            head = Link(head)
        scan()
    """)
    paths = [block.path for block in scan.blocks]
    assert {path: paths.count(path) for path in paths} == {
        "head.value": 1,
        "head.next.value": 1,
        "head.next.next.value": 1,
        "head.next.next….value": 97,
    }


def test_only_keys_that_look_like_names_are_kept(scan_of, lab):
    lab.write("", "helper.py")
    scan = scan_of("""
        import types
        import helper

        class Plain:
            pass

        address, token = "@".join(["ada", "example.org"]), "AKIA" + "Q7XK2M9PL4ZR8WV3"
        by_address, by_token, by_file = {address: new(1)}, {token: new(2)}, {"scan 7.h5": new(3)}
        plain, namespace = Plain(), types.SimpleNamespace(**{address: new(4)})
        setattr(plain, address, new(5))
        globals()[address] = new(6)
        setattr(helper, address, new(7))
        setattr(namespace, "x" * 200, new(8))
        scan()
    """)
    assert [path for _, path in answers(scan, 8)] == [
        *(
            "by_address[*]",
            "by_token[*]",
            "by_file[*]",
            "namespace.__dict__[*]",
            "plain.__dict__[*]",
        ),
        *("globals()[*]", "helper.__dict__[*]", "namespace." + "x" * 112 + "…"),
    ]
