"""Writes traces from docs/internals/trace-format.md alone, so that tests can state any events.

It never relies on a prediction: every field of every event is stored.
"""

import struct
from collections import defaultdict

import xxhash
import zstandard

HEAP, STACKS, RSS, MMAP, REGIONS, SAMPLES = (1 << bit for bit in range(6))
ATTACHED, LEAK_CHECK, RESIDENCY, PYTHON, POOL_ESTIMATES = (1 << bit for bit in range(6, 11))
POOL_SAMPLES, SAMPLED = 1 << 12, 1 << 16
HOLDERS = 1 << 15
INFO_CHUNK, EVENTS_CHUNK, END_CHUNK, SKIPPABLE_CHUNK = 1, 2, 3, 1 << 30
NATIVE, JIT, INTERPRETED = range(3)
RSS_PARTS = "live pinned free anonymous stacks files memtrack".split()
ALLOC_TIME, OTHER_TIME, STACK, SIZE, _, ALLOC_DELTA, FREE_AGE, FREE_DELTA, FN, THREAD = range(10)
HEADS, DETAILS, DEFINITIONS = 30, 31, 32
TYPES = """alloc free realloc mmap munmap sample rss rmap fork exec exit usage region unseen lost
    failed thread_name title partly_seen footprint unreachable scan resident rss_part reading
    source history summary pressure holder held shared holder_scan"""
START_NS = 1_000_000_000
MASK = (1 << 64) - 1


def varints(*values):
    out = bytearray()
    for value in values:
        while value >= 0x80:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
    return bytes(out)


def counted(text):
    data = text.encode(errors="surrogateescape")
    return varints(len(data)) + data


def zigzag(value):
    return (value << 1 ^ value >> 63) & MASK


def distance(delta):
    return zigzag(delta >> 3) | (delta & 7) << 61


def packed(column):
    return varints(len(column)) + (zstandard.compress(bytes(column)) if column else b"")


class Trace:
    """A stack is written as `outer inner`, or as a list. A frame is `name`, `name:LINE` or
    `module!name:LINE`; a first frame of `...` cuts the stack."""

    def __init__(self, flags=HEAP | STACKS, argv=("app",), version=3, hz=1000, sample_bytes=0):
        self.data = bytearray(b"MEMTRACK" + struct.pack("<I", version))
        self.version, self.checksum = version, version * (version >= 3)
        self.columns = [bytearray() for _ in range(33)]
        self.strings, self.locations, self.stacks = {}, {}, {}
        self.bins = defaultdict(int)
        self.pid = self.tid = 100
        self.now = START_NS
        self.last_pid = self.last_time = self.last_freed = 0
        self.next_addr = 0x10000
        info = varints(flags | (SAMPLED if sample_bytes else 0), 4096, hz, START_NS)
        self.chunk(INFO_CHUNK, counted("test") + info + varints(sample_bytes) * (version > 1))
        self.exec(*argv)

    def chunk(self, kind, payload):
        self.checksum = xxhash.xxh64(payload, seed=(self.checksum + kind) & MASK).intdigest()
        self.data += struct.pack("<IIQ", kind, len(payload), self.checksum) + payload

    def flush(self):
        self.chunk(EVENTS_CHUNK, b"".join(map(packed, self.columns)))
        self.columns = [bytearray() for _ in self.columns]

    def save(self, path, ending=0):
        """An ending of None leaves the trace open."""
        self.flush()
        if ending is not None:
            self.chunk(END_CHUNK, varints(ending, self.now))
        path.write_bytes(self.data)
        return path

    def string(self, text):
        if text is not None and text not in self.strings:
            self.strings[text] = len(self.strings) + 1
            self.columns[DEFINITIONS] += varints(0) + counted(text)
        return self.strings.get(text, 0)

    def location(self, module, *frames, kind=NATIVE, build_id=None, signature=None):
        """Frames are (function, file, line), innermost first; all but the last are inlined."""
        if (module, frames) not in self.locations:
            self.locations[module, frames] = number = len(self.locations) + 1
            detailed = kind or build_id or signature
            record = varints(
                3 if detailed else 1, self.string(module), 0x1000 + number, len(frames)
            )
            if detailed:
                record += varints(kind, self.string(build_id))
            for count, (function, file, line) in enumerate(frames, 1):
                inlined = count < len(frames)
                record += varints(self.string(function), self.string(file), line << 1 | inlined)
                if detailed:
                    record += varints(self.string(signature))
            self.columns[DEFINITIONS] += record
        return self.locations[module, frames]

    def stack(self, frames):
        node = 0
        for frame in frames.split() if isinstance(frames, str) else frames:
            if frame == "...":
                node = 1
                continue
            if isinstance(frame, str):
                module, _, frame = frame.rpartition("!")
                name, _, line = frame.partition(":")
                frame = self.location(module or "/bin/app", (name or None, "app.c", int(line or 1)))
            if (node, frame) not in self.stacks:
                self.stacks[node, frame] = number = len(self.stacks) + 2
                self.columns[DEFINITIONS] += varints(2, number - node, frame)
            node = self.stacks[node, frame]
        return node

    def put(self, field, value):
        data = varints(value)
        for plane, part in enumerate((data[:1], data[1:2], data[2:])):
            self.columns[3 * field + plane] += part

    def begin(self, head, time_field):
        if len(self.columns[HEADS]) == 65536:
            self.flush()
        self.now += 1000
        self.columns[HEADS].append(head | 0x04)
        self.put(THREAD, zigzag(self.pid - self.last_pid) + 1)
        self.put(THREAD, zigzag(self.tid - self.pid))
        self.put(time_field, zigzag(self.now - self.last_time))
        self.last_pid, self.last_time = self.pid, self.now

    def put_freed(self, addr):
        self.put(FREE_AGE, 0)
        self.put(FREE_DELTA, distance(addr - self.last_freed))
        self.last_freed = addr

    def alloc(self, size, stack="main", fn="malloc", old=None, interval=0):
        self.next_addr = addr = self.next_addr + 64
        self.begin(0xF8 | (2 if old else 0), ALLOC_TIME)
        if old:
            self.put_freed(old)
        self.put(STACK, self.stack(stack))
        self.put(SIZE, size)
        self.put(FN, self.string(fn))
        if self.version >= 3:
            self.put(FN, interval)
        size_class = (max((size + 23) & ~15, 32) // 16 + self.tid * 521) % 4096
        self.put(ALLOC_DELTA, distance(addr - self.bins[size_class]))
        self.bins[size_class] = addr
        return addr

    def free(self, addr):
        self.begin(0x09, OTHER_TIME)
        self.put(FN, self.string("free"))
        self.put_freed(addr)

    def event(self, name, *numbers, text=None):
        self.begin(0x03, OTHER_TIME)
        self.columns[DETAILS] += varints(TYPES.split().index(name), *numbers)
        if text is not None:
            self.columns[DETAILS] += counted(text)

    def switch(self, pid, tid=None):
        self.pid, self.tid = pid, tid or pid

    def exec(self, *argv):
        self.event("exec", text="".join(f"{word}\0" for word in argv))

    def fork(self, pid, shares_memory=False):
        """Carries on as the child."""
        parent = self.pid
        self.switch(pid)
        self.event("fork", parent, shares_memory)

    def mmap(self, addr, size, stack="main", fn="mmap"):
        self.event("mmap", self.string(fn), addr, size, self.stack(stack))

    def munmap(self, addr, size):
        self.event("munmap", self.string("munmap"), addr, size)

    def samples(self, count, stack):
        for _ in range(count):
            self.event("sample", self.stack(stack))

    def start(self, name):
        self.event("region", True, text=name)

    def stop(self, name):
        self.event("region", False, text=name)

    def at(self, seconds):
        """The next event comes a microsecond after this time."""
        self.now = START_NS + round(seconds * 1e9)

    def exit(self, status=0, signal=0):
        self.event("exit", signal << 32 | status)

    def fail(self, size, stack, fn="malloc"):
        self.event("failed", self.string(fn), size, self.stack(stack))

    def scan(self, direct=(), indirect=(), obstacle=""):
        for addr in (*direct, *indirect):
            self.event("unreachable", addr, addr in indirect)
        self.event("scan", text=obstacle)

    def reading(self, stacks, **parts):
        """`stacks` gives each stack's resident and pinned bytes."""
        for stack, (resident, pinned) in stacks.items():
            self.event("resident", self.stack(stack), resident, pinned, 0)
        for part, size in parts.items():
            self.event("rss_part", RSS_PARTS.index(part), size)
        self.event("reading", sum(parts.values()))
