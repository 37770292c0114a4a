"""What a run has measured, and the statistics of it. A part is one workload or one study."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Optional

from memtrack_matrix.host import Failure, read_user_file


@dataclass
class Row:
    """One command's timed runs. Its fields are the keys in results.json; times are in seconds."""

    name: str  # of the workload or the race
    tool: str
    wall: dict[str, float] = field(default_factory=dict)
    cpu: float = 0
    least_cpu: float = 0
    ratio: float = 1  # of the median, to that of the first command in the race
    ratio_stddev: Optional[float] = None
    events: Optional[int] = None
    seconds_per_event: Optional[float] = None
    trace_bytes: Optional[int] = None
    recorder_bytes: Optional[int] = None
    max_rss_bytes: Optional[int] = None
    background_seconds: Optional[float] = None

    def set_times(self, walls: Sequence[float], cpus: Sequence[float]) -> None:
        self.wall = {"median": statistics.median(walls), "mean": statistics.fmean(walls)}
        self.wall.update(stddev=statistics.stdev(walls), min=min(walls), max=max(walls))
        self.wall.update(runs=len(walls))
        self.cpu, self.least_cpu = statistics.fmean(cpus), min(cpus)

    def compare_with(self, base: "Row") -> None:
        self.ratio = self.wall["median"] / base.wall["median"]
        spreads = (row.wall["stddev"] / row.wall["mean"] for row in (self, base))
        self.ratio_stddev = self.ratio * math.hypot(*spreads)
        if self.events:
            self.seconds_per_event = (self.wall["median"] - base.wall["median"]) / self.events


class Figure(NamedTuple):
    value: float
    unit: str


class Verdict(NamedTuple):
    what: str
    limit: Optional[float]  # None if the target is withdrawn
    unit: str
    measured: Optional[float]  # None if it is lost in the noise
    met: Optional[bool]


@dataclass
class Part:
    run: str  # the command, the date, the machine and the versions
    small: bool = False  # measured with --small, and so no result
    rows: list[Row] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    omitted: dict[str, str] = field(default_factory=dict)  # what was left out, and why
    failures: dict[str, str] = field(default_factory=dict)


Results = dict[str, Part]


def added_share(time: float, rival: float, untraced: float) -> float:
    """The time that a tool adds to the untraced run, over the time that its rival adds."""
    return (time - untraced) / max(rival - untraced, 0)


def mean_share(shares: Sequence[float]) -> float:
    """Noise can make a share zero or less, which alone would decide a geometric mean."""
    return statistics.geometric_mean(max(share, 0.01) for share in shares)


def as_json(results: Results, verdicts: list[Verdict]) -> str:
    parts = {name: asdict(part) for name, part in results.items()}
    targets = [verdict._asdict() for verdict in verdicts]
    return json.dumps({"targets": targets, "parts": parts}, indent=1, ensure_ascii=False) + "\n"


def load(path: Path) -> Results:
    """From a results.json, or from the folder that holds one."""
    text = read_user_file(path / "results.json" if path.is_dir() else path)
    try:
        results = {name: Part(**part) for name, part in json.loads(text)["parts"].items()}
        for part in results.values():
            part.rows = [Row(**row) for row in vars(part)["rows"]]
            part.figures = {what: Figure(*figure) for what, figure in part.figures.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Failure(f"{path} holds no results of this benchmarks/run; measure again") from error
    return results
