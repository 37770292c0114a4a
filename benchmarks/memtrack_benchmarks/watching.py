"""Studies of `memtrack watch`: what it costs a service, and that it can be left on."""

import random
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import mkdtemp

from memtrack_matrix.host import Failure, Word, output_of

from . import MEMTRACK, REPO
from .measure import Bench, Entry
from .recording import cpu_seconds, read_until, running
from .results import Figure

FULL_FOLDER = "a full folder"
SCRAPE_SECONDS = 1  # collectors' defaults are 10 to 60


def scrape(address: str) -> None:
    for path in "/metrics", "/debug/pprof/allocs":
        with closing(HTTPConnection(address, timeout=60)) as connection:
            connection.request("GET", path)
            if connection.getresponse().status != 200:
                raise Failure(f"{path} was not served")


@contextmanager
def scraping(address: str) -> Iterator[None]:
    done = threading.Event()

    def keep_scraping() -> None:
        while not done.wait(SCRAPE_SECONDS):
            scrape(address)

    scraper = threading.Thread(target=keep_scraping)
    scraper.start()
    try:
        yield
    finally:
        done.set()
        scraper.join()
    scrape(address)


def watched_redis(bench: Bench) -> None:
    """CPU time for a fixed load. With `watch`, that of the recorder and its server is added."""
    socket, folder = bench.scratch / "socket", bench.scratch / "folder"
    times: dict[str, list[float]] = {"untraced": [], "watched": [], "memtrack": []}

    def load(requests: int) -> None:
        words = f"-t set,get -n {bench.size(requests)} -r 100000 -d 100 -q".split()
        output_of("timeout", "60", "redis-benchmark", "-s", socket, *words)

    def warm_up() -> None:
        load(25_000)
        output_of("redis-cli", "-s", socket, "flushall")

    def cost(*pids: int) -> list[float]:
        return [cpu_seconds(pid) for pid in pids]

    def untraced(redis: int) -> None:
        warm_up()
        before = cpu_seconds(redis)
        load(100_000)
        times["untraced"].append(cpu_seconds(redis) - before)

    def watched(redis: int) -> None:
        with running(MEMTRACK, "watch", "-o", folder, "--listen=0", f"--pid={redis}") as watch:
            address = re.findall(r"http://(\S+?)/", read_until(watch, "attached to"))[0]
            pids = redis, watch.pid, int(output_of("pgrep", "-P", str(watch.pid), "memtrack-http"))
            warm_up()  # the recorder reads the symbols, once
            before = cost(*pids)
            with scraping(address):
                load(100_000)
            own, *ours = (end - start for start, end in zip(before, cost(*pids)))
        shutil.rmtree(folder)
        times["watched"].append(own)
        times["memtrack"].append(sum(ours))

    with running("redis-server", "--port", "0", "--save", "", "--unixsocket", socket) as server:
        read_until(server, "(?i)ready to accept")
        for _ in range(bench.runs or 9):
            for turn in random.sample([untraced, watched], 2):
                turn(server.pid)
    for name, seconds in times.items():
        bench.part.figures[f"CPU time, {name}"] = Figure(min(seconds), "s")


class Tenant:
    """tests/cli/programs/tenant.c under `watch`, sampled so often that files fill quickly."""

    def __init__(self, bench: Bench, *flags: Word) -> None:
        program = Path(mkdtemp(dir=bench.scratch), "tenant")
        source = REPO / "tests/cli/programs/tenant.c"
        output_of("cc", "-O1", "-g", "-fno-optimize-sibling-calls", source, "-o", program)
        self.folder = bench.scratch / "folder"
        command: list[Word] = [MEMTRACK, "watch", "-o", self.folder, *flags, "--", program]
        pipe = subprocess.PIPE
        self.watch = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def tell(self, *lines: str) -> None:
        for line in lines:
            print(line, file=self.watch.stdin, flush=True)
            if not (self.watch.stdout and self.watch.stdout.readline()):
                raise Failure("the watched program ended early")

    def numbers(self) -> list[int]:
        return sorted(int(path.stem.split("-")[1]) for path in self.folder.glob("*.trace"))

    def memory(self) -> int:
        """The recorder's highest RSS so far, with its mapped files."""
        status = Path(f"/proc/{self.watch.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10

    def close(self) -> None:
        self.watch.communicate()
        if self.watch.returncode:
            raise Failure(f"memtrack watch ended with status {self.watch.returncode}")


def watch_soak(bench: Bench) -> None:
    """The recorder's memory over 1,000 rotations, 100,000 children and 100,000 dead stacks."""
    rounds, figures = bench.size(1000), bench.part.figures
    with closing(Tenant(bench, "--keep=1M", "--sample=1K")) as tenant:
        tenant.tell("settings 8")
        for done in range(1, rounds + 1):
            tenant.tell("children 100", "stacks 100", "leak 1")
            while max(tenant.numbers(), default=0) <= done:
                tenant.tell("work 200", "children 1")  # a fork waits for the recorder
            if done == rounds // 5:
                figures["the recorder's memory, short"] = Figure(tenant.memory(), "B")
        figures["the recorder's memory, long"] = Figure(tenant.memory(), "B")
        figures["rotations"] = Figure(tenant.numbers()[-1] - 1, "")


def watch_folder(bench: Bench) -> None:
    """A report of a folder that has reached the default --keep."""
    with closing(Tenant(bench, f"--keep={bench.size(256 << 20)}", "--sample=1")) as tenant:
        tenant.tell("settings 8")
        deadline = time.monotonic() + 600
        while min(tenant.numbers(), default=1) == 1 and time.monotonic() < deadline:
            tenant.tell(*["work 2000", "children 1"] * 10, "stacks 10", "leak 1")
    size = sum(path.stat().st_size for path in tenant.folder.iterdir())
    bench.part.figures["the folder's size"] = Figure(size, "B")
    bench.race(FULL_FOLDER, {"report": Entry([MEMTRACK, "report", tenant.folder])}, 3)
