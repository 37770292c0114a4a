"""Makes each test a region under `memtrack record --pytest`, and checks its limits.

    @pytest.mark.memtrack_limit(peak="8MiB", count=1000)

The region is the test's own call. Fixtures stay outside it, because a shared one would be charged
to whichever test came first. Without memtrack, the plugin only declares the marker.

SPDX-License-Identifier: MIT
"""

# Older releases of pluggy have no types.
# mypy: allow-untyped-decorators

from __future__ import annotations

import contextlib
import gc
import io
import os
import socket
import zlib
from collections.abc import Callable, Iterator

import pytest

MARKER = "memtrack_limit"
METRICS = ("peak", "leaked", "allocated", "count", "temporary")
LONGEST_NAME = 3500  # bytes; the rest of a message is for the rules


def region_name(item: pytest.Item) -> bytes:
    name = item.nodeid.encode(errors="backslashreplace")
    for raw, shown in (b"\n", rb"\n"), (b"\r", rb"\r"), (b"\0", rb"\x00"):
        name = name.replace(raw, shown)
    if len(name) <= LONGEST_NAME:
        return name
    return b"%s...%08x" % (name[:LONGEST_NAME].decode(errors="ignore").encode(), zlib.crc32(name))


def limits_of(item: pytest.Item) -> dict[str, str]:
    """For each metric, the last marker wins: the module's, class's, function's, parameter's."""
    limits: dict[str, str] = {}
    for marker in (mark for node in item.listchain() for mark in node.own_markers):
        if marker.name != MARKER:
            continue
        given = {**dict(zip(["peak"], marker.args)), **marker.kwargs}
        if not given or len(given) != len(marker.args) + len(marker.kwargs):
            pytest.fail(f'write the limit as {MARKER}("8MiB") or {MARKER}(count=1000)', False)
        for metric, amount in given.items():
            if metric not in METRICS:
                pytest.fail(f"{MARKER} has no metric {metric!r}; use {', '.join(METRICS)}", False)
            limits[metric] = " ".join(str(amount).replace(";", ",").split())
    return limits


class Regions:
    """Talks to the recorder; `man memtrack` has the messages."""

    def __init__(self, path: str) -> None:
        self.path = path

    def ask(self, message: bytes) -> str:
        try:
            with connect(self.path) as recorder, recorder.makefile("rb") as replies:
                recorder.sendall(message + b"\n")
                reply = replies.readline().decode(errors="replace").rstrip("\n")
        except OSError:
            reply = ""
        return reply or "error: the recording has ended"

    def check(self, name: bytes, limits: dict[str, str]) -> None:
        if "leaked" in limits:
            gc.collect()
        rules = ";".join(f"{metric}>{amount}" for metric, amount in limits.items())
        reply = self.ask(b"limit %s\t%s" % (rules.encode(), name))
        verdict, _, text = reply.replace("\t", "\n").partition(": ")
        if verdict == "over":
            pytest.fail(f"over its memory limit\n\n{text}", pytrace=False)
        if verdict != "ok":
            pytest.fail(f"its memory limit could not be checked: {text}", pytrace=False)

    def run(self, test: Callable[[], None], name: bytes) -> None:
        """All that the marks need is made beforehand, so that the test is not charged for it."""
        __tracebackhide__ = True
        start, stop, reply = b"start %s\n" % name, b"stop %s\n" % name, bytearray(256)
        with contextlib.ExitStack() as cleanup:
            try:
                recorder = cleanup.enter_context(connect(self.path))
            except OSError:  # the recording has ended, which fails only a test with a limit
                return test()
            channel = io.FileIO(recorder.fileno(), "r+", closefd=False)
            send, receive, pid = channel.write, channel.readinto, os.getpid()
            try:
                send(start)
                receive(reply)
            except OSError:
                return test()
            try:
                test()
            finally:
                try:
                    if os.getpid() == pid:
                        send(stop)
                        receive(reply)
                except OSError:  # the test may have closed it
                    self.ask(stop.rstrip(b"\n"))

    # The hook as a whole would take in pytest's own work, which leaks an environment variable.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        runtest = item.runtest

        def run_as_region() -> None:
            __tracebackhide__ = True
            name = region_name(item)
            self.run(runtest, name)
            if limits := limits_of(item):
                self.check(name, limits)

        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(item), "runtest", run_as_region)
            yield

    # Python frees nearly everything as it shuts down, which would hide what the tests have kept.
    def pytest_unconfigure(self) -> None:
        gc.collect()
        self.ask(b"end tests")


def connect(path: str, make: type[socket.socket] = socket.socket) -> socket.socket:
    """`make` is bound early, because some plugins replace sockets to keep tests off the network."""
    recorder = make(socket.AF_UNIX)
    recorder.settimeout(None)
    try:
        recorder.connect(path)
    except OSError:
        recorder.close()
        raise
    return recorder


def is_recorded() -> bool:
    return bool(os.environ.get("MEMTRACK_PYTEST") and os.environ.get("MEMTRACK_REGIONS"))


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Iterator[None]:
    # A region holds every process, so tests that ran side by side would count each other's blocks.
    if is_recorded() and hasattr(config.option, "numprocesses"):
        config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}({', '.join(METRICS)}): under `memtrack record --pytest`, "
        "fail the test if its own blocks exceed these amounts",
    )
    if not is_recorded():
        return
    regions = Regions(os.environ["MEMTRACK_REGIONS"])
    config.pluginmanager.register(regions, "memtrack-regions")
    # A pytest that a test starts is part of that test.
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.delenv("MEMTRACK_PYTEST")
    others = [name for name in os.environ.get("PYTEST_PLUGINS", "").split(",") if name != __name__]
    environment.setenv("PYTEST_PLUGINS", ",".join(others))


def pytest_report_collectionfinish(config: pytest.Config, items: list[pytest.Item]) -> list[str]:
    if config.pluginmanager.has_plugin("memtrack-regions"):
        return ["memtrack: each test is a region, and they run one at a time"]
    if any(item.get_closest_marker(MARKER) for item in items):
        return ["memtrack: limits are not checked without `memtrack record --pytest`"]
    return []
