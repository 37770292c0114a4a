"""Fills a global variable with each kind of container.

With -X tracemalloc, it then empties each, and prints the bytes that tracemalloc saw that free.
"""

import collections
import gc
import json
import tracemalloc


class Order:
    def __init__(self, number):
        self.number, self.text = number, b"%01000d" % number


def failure(number):
    request = b"%01000d" % number
    try:
        raise ValueError(len(request))
    except ValueError as error:
        return error


def texts(count=300):
    return (b"%01000d" % number for number in range(count))


class Pause:
    def __await__(self):
        yield


async def waiter():
    backlog = list(texts())
    await Pause()
    return backlog


def ring():
    first = last = Order(0)
    for number in range(300):
        last.next = last = Order(number)
    last.next = first
    return first


def empty_all():
    freed = {}
    # in_cache and in_batch come last, as emptying them first would change what in_audit frees.
    for name in [name for name in globals() if name.startswith("in_")][:-2]:
        # Up to 3.10, this fills the interpreter's list of deques' spare blocks.
        collections.deque([None] * 2000)
        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        if name == "in_class":
            in_class.history = None
        else:
            globals()[name] = None
        gc.collect()
        freed[name] = before - tracemalloc.get_traced_memory()[0]
    print(json.dumps(freed))


in_list = list(texts())
in_tuple = tuple(texts())
in_dict = dict(enumerate(texts()))
in_set = set(texts())
in_frozenset = frozenset(texts())
in_deque = collections.deque(texts())
in_ordered_dict = collections.OrderedDict(enumerate(texts()))
in_objects = [Order(number) for number in range(300)]
in_exceptions = list(map(failure, range(300)))
# The first shares the module's frame, as the running module does. The second leaves its frame as
# the spare one that Python 3.10 keeps for each function.
other_exception = failure(0)
failure(0)
in_ring = ring()
in_größe = list(texts())
in_class = type("Store", (), {"history": list(texts())})
in_drained = collections.deque(texts())
in_taken = [in_drained.popleft() for _ in range(290)]
instance = in_class()
suspended = waiter()
suspended.send(None)
in_audit = list(texts(600))
in_cache = in_audit[:200] + list(texts(100))
in_batch = in_audit[200:400]
del in_batch[120:]
ballast = bytes(4 << 20)
if tracemalloc.is_tracing():
    empty_all()
