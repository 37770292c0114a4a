"""What --holders costs, beside valgrind's leak check."""

from memtrack_matrix.host import Failure, Word

from .measure import Bench, Entry
from .modes import compiled
from .results import Figure, Row
from .tools import record, report

SHAPES = {"linked": "holders of one long list", "indexed": "holders of a hash table"}
TENFOLD = "holders, with ten times the blocks"


def holders(bench: Bench) -> None:
    """Three million blocks. The program that has a hash table also frees it."""
    trace, blocks = bench.scratch / "trace", bench.size(3_000_000)

    def scanned(name: str, program: Word, count: int) -> Entry:
        def check(row: Row) -> None:
            found = report(trace)
            if found["holders"][0]["blocks"] < count * 0.95:
                raise Failure("the first holder lacks some of the blocks")
            pause = Figure(found["holder_scan"]["longest_pause_ns"] / 1e9, "s")
            bench.part.figures[f"{name}: longest pause, {count:,} blocks"] = pause

        command = [*record(trace, "--holders"), program, str(count)]
        return Entry(command, slow=count > blocks, check=check)

    for source, name in SHAPES.items():
        program = compiled(bench, source)
        valgrind: list[Word] = ["valgrind", "--leak-check=full", program, str(blocks)]
        entries = {
            "untraced": Entry([program, str(blocks)]),
            "holders": scanned(name, program, blocks),
            "valgrind": Entry(valgrind, slow=True, watched=False),
        }
        if source == "linked":
            entries[TENFOLD] = scanned(name, program, blocks * 10)
        bench.race(name, entries)
