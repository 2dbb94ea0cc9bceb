"""Builds a seeded random heap around NumPy arrays, has it scanned, and prints what must be found.

Array number n has n KiB. Each is wrapped a few times, in ways that keep it alive, and then stored.
"""

import collections
import contextvars
import dataclasses
import functools
import gc
import json
import random
import sys
import threading
import types
import weakref

import numpy as np

ARRAYS = 60
PRIVATE = "private"  # is part of every key that is no name
rng = random.Random(int(sys.argv[1]))
over = threading.Event()


class Text(str):
    pass


def identifier():
    letters = rng.choice(["abc_", "größe", "变量", "a𐐀"])
    return rng.choice(["x", "_", "__"]) + "".join(
        rng.choices(letters, k=rng.choice([1, 8, 31, 32, 33, 115, 300]))
    )


def name():
    odd = rng.choice(
        ["@example.org", " ", "'", "\\", "\t", "\n", "\0", "\ud800", "\udc80", "%s%n", "." * 500]
    )
    plain = ["_modules", "_parameters", "_fields", "", "0"]
    return rng.choice(
        [identifier(), identifier(), Text(identifier()), PRIVATE + odd, rng.choice(plain)]
    )


def key():
    return rng.choice([name(), name(), rng.random(), (PRIVATE, 1), PRIVATE.encode(), None])


def new_class(*bases, **namespace):
    return type(identifier(), bases, namespace)


def with_attributes(holder, value):
    for _ in range(rng.choice([1, 1, 5, 40])):
        setattr(holder, name(), value)
    if rng.random() < 0.3:
        vars(holder)
    return holder


def with_odd_dict(value):
    holder = new_class()()
    vars(holder)[key()] = value
    return holder


def slotted(value):
    field = "x" + identifier()
    holder = new_class(__slots__=(field, "unset"))()
    setattr(holder, field, value)
    return holder


def renamed(function):
    text = identifier() + rng.choice(["", "\t", " ", "\ud800"])
    function.__code__ = function.__code__.replace(co_name=text, co_qualname=text)
    function.__name__ = function.__qualname__ = text
    function.__module__ = rng.choice([text, None, 7])
    return function


def generator(value):
    def produce(argument):
        local = [argument]
        yield
        yield local

    made = renamed(produce)(value)
    if rng.random() < 0.7:
        next(made)
    return made


def coroutine(value):
    async def serve(argument):
        await types.coroutine(lambda: (yield))()

    made = serve(value)
    made.send(None)
    return made


def frame(value):
    return renamed(lambda argument: sys._getframe())(value)


def exception(value):
    def fail(argument):
        raise ValueError

    try:
        fail(value)
    except ValueError as error:
        return error


def cached(value):
    source = [value]
    function = functools.lru_cache(rng.choice([None, 4]))(renamed(lambda _: source.pop()))
    function(key())
    return function


def cached_property(value):
    field, source = "x" + identifier(), [value]
    holder = new_class(**{field: functools.cached_property(lambda _: source.pop())})()
    getattr(holder, field)
    return holder


def object_array(value):
    array = np.empty(1, object)  # of 8 bytes, unlike the numbered ones
    array[0] = value
    return array


def in_context(value):
    context = contextvars.Context()
    context.run(contextvars.ContextVar(identifier()).set, value)
    return context


def cycle(value):
    holder = with_attributes(new_class()(), value)
    setattr(holder, identifier() + "_self", [holder])
    return holder


WRAPPERS = [
    *(with_odd_dict, slotted, generator, coroutine, frame, exception, cached, cached_property),
    *(object_array, in_context, cycle),
    lambda value: [value] * rng.randint(1, 3),
    lambda value: (0, value),
    lambda value: {key(): value for _ in range(rng.choice([1, 6]))},
    lambda value: {with_attributes(new_class()(), value): 0},
    lambda value: collections.OrderedDict({key(): value}),
    lambda value: collections.deque([value]),
    lambda value: collections.namedtuple("Pair", ["x" + identifier(), "other"])(value, 0),
    lambda value: new_class(tuple, _fields=(key(),))([value]),
    lambda value: dataclasses.make_dataclass("Record", ["field"], slots=rng.random() < 0.5)(value),
    lambda value: types.MappingProxyType({key(): value}),
    lambda value: iter([value]),
    lambda value: renamed(lambda: value),
    lambda value: renamed(lambda first=value, *, second=value: 0),
    lambda value: functools.partial(print, value, **{name(): value}),
    lambda value: types.MethodType(print, [value]),
    lambda value: KeyError(value),
    lambda value: with_attributes(types.SimpleNamespace(), value),
    lambda value: with_attributes(threading.local(), value),
    lambda value: with_attributes(new_class(threading.local)(), value),
    lambda value: with_attributes(types.ModuleType(identifier()), value),
    lambda value: with_attributes(renamed(lambda: 0), value),
    lambda value: with_attributes(new_class(), [value]),
    lambda value: with_attributes(new_class(rng.choice([object, dict, list, Exception]))(), value),
]


def in_module(value):
    module = types.ModuleType(identifier())
    vars(module).update(
        {"__file__": rng.choice([name(), None, 7]), "__name__": rng.choice([identifier(), 7])}
    )
    vars(module)[key()] = value
    sys.modules[identifier() + str(rng.random())] = module


def in_globals(value):
    globals()[rng.choice(["x" + identifier(), f"{PRIVATE} "]) + str(rng.getrandbits(20))] = value


def in_thread(value):
    started = threading.Event()

    def wait(argument):
        local = with_attributes(threading.local(), argument)
        started.set()
        over.wait()
        return local

    threading.Thread(target=wait, args=[value], daemon=True).start()
    started.wait()


def as_garbage(value):
    cycle(value)


def store(number):
    value = np.empty(number << 10, "u1")
    reference = weakref.ref(value)
    if rng.random() < 0.2:
        value = value[:8]
    for _ in range(rng.choice([0, 1, 2, 3, 5, 14])):
        value = rng.choice(WRAPPERS)(value)
    for keep in rng.choices(
        [in_module, in_globals, in_globals, in_thread, as_garbage], k=rng.choice([1, 1, 2])
    ):
        keep(value)
    del value  # the wrappers' frames lead to this one
    return reference


def scan():
    try:
        np.empty(1 << 50, "u1")
    except MemoryError:
        return


gc.disable()
references = {number: store(number) for number in range(1, ARRAYS + 1)}
scan()
live = [number for number, reference in references.items() if reference() is not None]
while gc.collect():  # a cycle inside an array of objects needs a further pass
    pass
print(json.dumps({"live": live, "garbage": [n for n in live if references[n]() is None]}))
