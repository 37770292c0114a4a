"""Programs that people really run, against valgrind and across the engines."""

import re
from collections import Counter

import pytest
from recording import both_engines, record_command
from support import REPO, events, folded, report, run

INSERT = """CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT);
CREATE INDEX by_name ON item(name);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
INSERT INTO item SELECT i, printf('item-%%08x', i * 2654435761 %% 4294967296) FROM n;"""


def sqlite3(rows):
    return ["sqlite3", "-init", "/dev/null", ":memory:", INSERT % rows]


def whole_share(trace):
    summary = report(trace)
    assert summary["complete"] and summary["lost_events"] == 0
    stacks = folded(trace, "--metric", "count")
    assert sum(stacks.values()) == summary["allocations"]
    cut = sum(count for stack, count in stacks.items() if stack.startswith("[truncated]"))
    assert bool(cut) == bool(summary["truncated_stacks"])
    return 1 - cut / summary["allocations"]


@pytest.fixture(scope="module")
def valgrinds_totals():
    flags = "--run-libc-freeres=no", "--undef-value-errors=no", "--keep-stacktraces=none"
    text = run("valgrind", *flags, *sqlite3(200_000), timeout=280).stderr
    line = re.search("total heap usage: (.*)", text)[1].replace(",", "")
    return [int(number) for number in re.findall(r"\d+", line)]


@both_engines
def test_sqlite3_agrees_with_valgrind(tmp_path, engine, valgrinds_totals):
    run(*record_command(engine, tmp_path / "trace", *sqlite3(200_000)))
    summary = report(tmp_path / "trace")
    assert [summary[key] for key in ("allocations", "frees", "allocated_bytes")] == valgrinds_totals
    stacks = folded(tmp_path / "trace", "--metric", "count")
    from_entry = sum(n for stack, n in stacks.items() if ";__libc_start_main;" in stack)
    assert from_entry >= 0.999 * summary["allocations"] and whole_share(tmp_path / "trace") == 1


def test_both_engines_give_the_same_events_on_sqlite3(tmp_path):
    def calls(engine):
        run(*record_command(engine, tmp_path / engine, *sqlite3(5000)))
        births = {}
        for number, event in enumerate(e for e in events(tmp_path / engine) if "fn" in e):
            given_up = births.pop(event.get("old_addr", event["addr"]), None)
            if event["type"] != "free":
                births[event["addr"]] = number
            yield event["type"], event["fn"], event.get("size"), given_up, event.get("stack")

    through_bpf = list(calls("bpf"))
    assert len(through_bpf) > 20000 and through_bpf == list(calls("preload"))


PYTHON = "import json; print(len(json.dumps([str(i) * 400 for i in range(20000)])))"
NODE = """function hoard() { return Buffer.allocUnsafeSlow(100000); }
let total = 0; for (let i = 0; i < 2000; i++) total += hoard().length; console.log(total);"""
PERF_MAP = "--perf-basic-prof", "--interpreted-frames-native-stack"


@both_engines
@pytest.mark.parametrize(
    "command, heaviest",
    [
        (["/usr/bin/python3", "-c", PYTHON], "_PyEval_EvalFrameDefault"),
        (["node", *PERF_MAP, "-e", NODE], "hoard"),
    ],
    ids=["python3", "node"],
)
def test_interpreters_run_unchanged(tmp_path, engine, command, heaviest):
    bare = run(*(word for word in command if word not in PERF_MAP), cwd=tmp_path).stdout
    assert run(*record_command(engine, tmp_path / "trace", *command), cwd=tmp_path).stdout == bare
    run("rm", "-f", f"/tmp/perf-{report(tmp_path / 'trace')['processes'][0]['pid']}.map")
    assert whole_share(tmp_path / "trace") > 0.99
    stacks = Counter(folded(tmp_path / "trace", "--metric", "allocated"))
    assert heaviest in stacks.most_common(1)[0][0]


@both_engines
def test_git_log_runs_unchanged(tmp_path, engine):
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    run(*git, "init")
    for source in sorted((REPO / "memtrack/record").glob("*.[ch]")):
        (tmp_path / "file").write_bytes(source.read_bytes())
        run(*git, "add", "file")
        run(*git, "commit", "-m", source.name)
    recorded = run(*record_command(engine, tmp_path / "trace", *git, "log", "-p"))
    assert recorded.stdout == run(*git, "log", "-p").stdout
    assert whole_share(tmp_path / "trace") == 1


@both_engines
def test_make_runs_unchanged(tmp_path, engine):
    sources = sorted((REPO / "memtrack/util").glob("*.c"))[:3]
    objects = [source.stem + ".o" for source in sources]
    make = ["make", "-j2", "-C", tmp_path, f"VPATH={sources[0].parent}", "CC=gcc", *objects]
    make.append(f"CFLAGS=-D_GNU_SOURCE -I{REPO}/memtrack")
    run(*make)
    bare = [(tmp_path / name).read_bytes() for name in objects]
    run(*record_command(engine, tmp_path / "trace", *make, "-B"))
    assert [(tmp_path / name).read_bytes() for name in objects] == bare
    names = Counter(p["argv"][0].split("/")[-1] for p in report(tmp_path / "trace")["processes"])
    assert names == {"make": 1, "gcc": 3, "cc1": 3, "as": 3}
    assert whole_share(tmp_path / "trace") > 0.999
