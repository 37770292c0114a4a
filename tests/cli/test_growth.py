"""The section "Still growing". tests/unit/profile/test_growing.c tries many more shapes."""

import math
import random
import re
import subprocess

import pytest
from profiling import program, recorder_words
from recording import both_engines, compiled, record_command
from support import MIB, assert_has, folded, functions, memtrack, report, run
from tracefile import ATTACHED, HEAP, STACKS, Trace


def shapes(seed):
    """100 seconds of stacks that leak, and of others that only look as if they did."""
    dice, trace = random.Random(seed), Trace()
    trace.alloc(100 * MIB, "main table")
    cache, wandering, teeth, late_cache, ramp = [], [], {3: [], 17: [], 30: [], 55: []}, [], []
    for tick in range(1000):
        trace.at(tick / 10)
        cache.append(trace.alloc(dice.randrange(100, 9000), "main cache"))
        if len(cache) > 300:
            trace.free(cache.pop(0))
        wandering += [trace.alloc(500, "main sessions") for _ in range(dice.randrange(3))]
        for block in [block for block in wandering if dice.random() < 0.02]:
            wandering.remove(block)
            trace.free(block)
        for period, blocks in teeth.items():
            while blocks and tick % (10 * period) == 0:
                trace.free(blocks.pop())
            blocks.append(trace.alloc(1000, f"main sawtooth_{period}"))
        if tick < 800:
            late_cache.append(trace.alloc(1000, "main slow_cache"))
        ramp.append(trace.alloc(10, "main freed_at_the_end"))
        trace.alloc(100, "main leak")  # 0.1% of the heap
        request = trace.alloc(300, "main leak_on_error")
        if tick % 10:
            trace.free(request)
        if tick % 80 == 0:
            trace.alloc(64, "main rare_leak")
        if tick > 650:
            trace.alloc(50, "main late_leak")
    for block in ramp:
        trace.free(block)
    trace.exit()
    return trace


@pytest.mark.parametrize("seed", range(5))
def test_only_leaks_are_still_growing(save, seed):
    growing = report(save(shapes(seed)))["growing"]
    rates = {functions(entry)[0]: entry["bytes_per_second"] for entry in growing}
    assert list(rates) == ["leak", "late_leak", "leak_on_error", "freed_at_the_end", "rare_leak"]
    assert list(rates.values()) == pytest.approx([1000, 500, 300, 100, 8], rel=0.2)


def test_the_text_gives_the_rate_and_leaves_out_suppressed_leaks(save, tmp_path):
    path = save(shapes(0))
    assert re.search(
        r"Still growing.*\n +(999|100.) B/s .*\n +leak ", memtrack("report", path).stdout
    )
    (tmp_path / "known").write_text("leak:leak_on_error\n")
    assert len(report(path, "--suppressions", tmp_path / "known")["growing"]) == 4


def test_turnover_after_attaching_is_not_growth(save):
    trace = Trace(HEAP | STACKS | ATTACHED)
    for tick in range(1000):
        trace.at(tick / 10)
        trace.free(0x9000000 + 64 * tick)
        trace.alloc(4000, "main cache")
        trace.free(trace.alloc(1, "main scratch"))
        if tick % 20 == 0:
            trace.alloc(4000, "main leak")
    path = save(trace)
    result = report(path)
    assert_has(result, attached=True, earlier_frees=1000, frees=1000)
    assert [functions(entry)[0] for entry in result["growing"]] == ["leak"]
    assert [functions(entry)[0] for entry in result["turnover"]] == ["cache"]
    assert report(path, "--function", "leak")["earlier_frees"] == 1000
    assert re.search("attached .* 1,000 were freed.*turnover", memtrack("report", path).stdout)


def growing_functions(path):
    return [functions(entry)[0] for entry in report(path)["growing"]]


def test_a_launched_service_has_two_leaks(tmp_path, recorder):
    path = tmp_path / "trace"
    memtrack("record", "-o", path, "--", program("service"), 2000)
    assert growing_functions(path) == ["leak_session", "leak_label"]
    growth = {stack.split(";")[-1]: n for stack, n in folded(path, "--metric", "growth").items()}
    assert_has(growth, leak_session=200 * 200, leak_label=100 * 48)


def test_an_attached_service_has_two_leaks(tmp_path):
    path, words = tmp_path / "trace", recorder_words("bpf")
    with subprocess.Popen([program("service"), "200000"], stdout=subprocess.PIPE) as service:
        try:
            service.stdout.readline()
            memtrack(*words, "-o", path, "--pid", service.pid, "--duration", "2s")
        finally:
            service.kill()
    assert growing_functions(path) == ["leak_session", "leak_label"]


@both_engines
def test_the_time_that_a_command_runs_on_after_the_duration_is_not_judged(tmp_path, engine):
    source = """#include <cstdlib>
        #include <unistd.h>
        int main() {
            for (int i = 0; i < 250; i++, usleep(10000)) { void *volatile lost = malloc(1000); }
        }"""
    path = tmp_path / "trace"
    run(*record_command(engine, path, "--duration", "1s", compiled(tmp_path, source)))
    assert growing_functions(path) == ["main"]
    assert report(path)["wall_ns"] < 2.5e9


def grow(trace, start, seconds, stack="main enrol"):
    """Gains 100,000 bytes a second."""
    blocks = []
    for tick in range(int(seconds * 100)):
        trace.at(start + tick / 100)
        blocks.append(trace.alloc(1000, stack))
    return blocks


def test_growth_is_judged_up_to_slow_destructors(save):
    trace = Trace()
    for number, block in enumerate(grow(trace, 0, 10)):
        trace.at(10 + number / 200)
        trace.free(block)
    trace.exit()
    path = save(trace)
    (entry,) = report(path)["growing"]
    assert entry["bytes_per_second"] == pytest.approx(100_000, rel=0.02)
    assert entry["live_bytes"] == pytest.approx(1_000_000, rel=0.03)
    assert re.search("began to shut down at (9.9|10.0)", memtrack("report", path).stdout)


@pytest.mark.parametrize("signal, verdict", [(9, "growing"), (0, "nothing-grows")])
def test_a_long_silence_is_a_stall_only_before_a_kill(save, signal, verdict):
    trace = Trace()
    grow(trace, 0, 10)
    trace.at(25)
    trace.exit(signal and 128 + signal, signal=signal)
    path = save(trace)
    assert report(path)["growth_verdict"] == verdict
    assert ("was idle after 10." in memtrack("report", path).stdout) == (not signal)


def test_each_life_of_a_restarted_process_is_judged(save):
    trace = Trace(argv=["supervisor"])
    for life in range(40):
        trace.switch(100)
        trace.fork(101 + life)
        trace.exec("worker")
        grow(trace, life, 0.9)
        trace.exit(137, signal=9)
    path = save(trace)
    (entry,) = report(path)["growing"]
    assert_has(entry, pid=140, argv=["worker"], processes=40, stacks=1)
    assert entry["bytes_per_second"] == pytest.approx(100_000, rel=0.05)
    assert "in process 140 and 39 others (worker)" in memtrack("report", path).stdout


def test_a_brief_helper_that_ends_well_is_not_listed(save):
    trace = Trace()
    trace.alloc(8)
    trace.fork(101)
    trace.exec("helper")
    grow(trace, 0, 1)
    trace.exit()
    trace.switch(100)
    trace.at(60)
    trace.exit()
    assert_has(report(save(trace)), growing=[], growth_verdict="nothing-grows")


@pytest.mark.parametrize("leaks_each", [2, 50])
def test_workers_add_up(save, leaks_each):
    trace, workers = Trace(), range(101, 151)
    for worker in workers:
        trace.switch(100)
        trace.fork(worker)
    for number in range(50 * leaks_each):
        trace.at(2 * number / leaks_each)
        trace.switch(workers[number % 50])
        trace.alloc(1000, "main serve")
    (entry,) = report(save(trace))["growing"]
    assert entry["bytes_per_second"] == pytest.approx(500 * leaks_each, rel=0.05)
    assert entry["processes"] == 50


def test_many_small_stacks_are_listed_at_their_caller(save):
    trace, buffer = Trace(argv=["server"]), []
    for tick in range(600):
        trace.at(tick / 10)
        trace.alloc(100, f"main dispatch handler_{tick % 300}")
        buffer.append(trace.alloc(MIB, "main dispatch read"))
        while tick % 70 == 69 and buffer:
            trace.free(buffer.pop())
    path = save(trace)
    (entry,) = report(path)["growing"]
    assert (functions(entry), entry["stacks"]) == (["dispatch", "main"], 300)
    assert entry["bytes_per_second"] == pytest.approx(1000, rel=0.05)
    text = memtrack("report", path, "--full").stdout
    assert "in process 100 (server); the sum of 300 stacks" in text


def test_a_forked_child_that_replaces_its_parents_cache_does_not_grow(save):
    trace = Trace()
    inherited = [trace.alloc(1000, "main load") for _ in range(1000)]
    trace.fork(101)
    for tick, block in enumerate(inherited):
        trace.at(tick / 10)
        trace.free(block)
        trace.alloc(1000, "main refresh")
    result = report(save(trace))
    assert (result["growing"], functions(result["turnover"][0])[0]) == ([], "refresh")


def refilled_cache(callers=1, turns=1, oldest_first=False, line="entry", leak=None):
    """4,000 entries are overwritten `turns` times over. With no callers, they are only freed."""
    dice, trace = random.Random(1), Trace()
    entries = [trace.alloc(1000, "main fill entry") for _ in range(4000)]
    leak_line, every, leak_callers = leak or (None, 0, 0)
    for tick in range(int(4000 * turns)):
        trace.at(tick / 100)
        key = tick % len(entries) if oldest_first else dice.randrange(len(entries))
        trace.free(entries[key])
        if callers:
            entries[key] = trace.alloc(1000, f"main serve route{dice.randrange(callers)} {line}")
        if leak and tick % every == 0:
            trace.alloc(1000, f"main log{dice.randrange(leak_callers)} {leak_line}")
    for entry in entries if callers else []:
        trace.free(entry)
    trace.at(40 * turns + 0.5)
    trace.exit()
    return trace


def growing_callers(path):
    return [functions(entry)[1] for entry in report(path)["growing"]]


@pytest.mark.parametrize("leak", [None, ("entry", 100, 1), ("copy", 100, 1)])
@pytest.mark.parametrize("line", ["entry", "clone"])
@pytest.mark.parametrize("callers, turns", [(1, 1), (1, 3), (30, 1), (30, 3), (2000, 1)])
def test_a_cache_that_other_stacks_refill_does_not_grow(save, callers, turns, line, leak):
    path = save(refilled_cache(callers, turns, line=line, leak=leak))
    assert growing_callers(path) == ["log0"] * bool(leak)


@pytest.mark.parametrize("leak_line", ["entry", "copy"])
@pytest.mark.parametrize(
    "cache",
    [
        {"turns": 1.25},
        {"callers": 2, "line": "clone"},
        {"callers": 0, "oldest_first": True},
    ],
)
def test_a_leak_is_told_from_a_cache_or_queue_six_times_as_fast(save, cache, leak_line):
    assert growing_callers(save(refilled_cache(**cache, leak=(leak_line, 6, 1)))) == ["log0"]


@pytest.mark.parametrize("recycled", [0, 16])
@pytest.mark.parametrize("callers, line", [(0, None), (1, "entry"), (1, "clone")])
def test_a_leak_is_not_excused_by_blocks_of_its_size_that_go_at_its_pace(
    save, callers, line, recycled
):
    """With no callers, the heap itself would be level, so the leak is faster."""
    dice, trace, batch = random.Random(1), Trace(), []
    entries = [trace.alloc(1000, "main fill entry") for _ in range(80_000)]
    for tick, block in enumerate(entries[:2000]):
        trace.at(tick / 100)
        trace.free(block)
        if callers:
            trace.alloc(1000, f"main serve route {line}")
        for _ in range(1 + (not callers and dice.random() < 0.4)):
            trace.alloc(1000, "main log0 copy")
        batch.append(trace.alloc(1000, "main log0 copy"))
        for _ in range(len(batch) * (len(batch) > recycled)):
            trace.free(batch.pop())
    assert "log0" in growing_callers(save(trace))


def test_a_cache_that_allocates_before_it_frees_is_told_from_a_leak(save):
    dice, trace = random.Random(1), Trace()
    entries = [trace.alloc(8000, "main fill entry") for _ in range(4000)]
    for tick in range(6000):
        trace.at(tick / 100)
        key, entry = dice.randrange(len(entries)), trace.alloc(8000, "main serve route clone")
        trace.free(entries[key])
        entries[key] = entry
        trace.alloc(2000, "main log0 copy")
    assert growing_callers(save(trace)) == ["log0"]


def test_a_stack_that_frees_nothing_in_a_level_heap_may_be_either(save):
    """A cache that drops its oldest entries looks just like a leak while garbage is freed."""
    (entry,) = report(save(refilled_cache(oldest_first=True, line="clone")))["growing"]
    assert (functions(entry)[0], entry["may_be_turnover"]) == ("clone", True)


def test_a_line_that_also_leaks_is_not_said_to_only_replace_blocks(save):
    def opening(leak):
        return memtrack("report", save(refilled_cache(leak=leak))).stdout.split("\n\n")[0]

    assert ", and probably only replaces" in opening(None)
    assert "Nothing is sure to grow" in opening(None)
    assert "probably only replaces" not in opening(("entry", 6, 1))


@pytest.mark.parametrize("callers", [0, 1, 32, 2000])
def test_a_leak_from_many_callers_is_found_on_the_line_of_a_cache(save, callers):
    trace = refilled_cache(callers, 0.75, oldest_first=True, leak=("entry", 6, 32))
    growing = report(save(trace))["growing"]
    leaks = [entry for entry in growing if any("log" in name for name in functions(entry))]
    assert sum(entry["bytes_per_second"] for entry in leaks) >= 1e5 / 6 / 2


def sampled_cache(oldest_first):
    """An attach to a full cache of 60 MB, of which half is overwritten while 20 MB leak."""
    dice, trace = random.Random(1), Trace(HEAP | STACKS | ATTACHED, sample_bytes=100_000)
    entries, chance = [None] * 6000, 1 - math.exp(-0.1)
    trace.event("footprint", 70_000_000, 0, 0)
    for tick in range(3000):
        trace.at(tick / 100)
        key = tick if oldest_first else dice.randrange(len(entries))
        if entries[key]:
            trace.free(entries[key])
        entries[key] = dice.random() < chance and trace.alloc(10_000, "main cache")
        if tick % 3 and dice.random() < chance:
            trace.alloc(10_000, "main leak")
    trace.event("footprint", 90_000_000, 0, 0)
    return trace


def test_a_sampled_attach_tells_a_leak_from_overwritten_entries(save):
    result = report(save(sampled_cache(oldest_first=False)))
    assert [(functions(e)[0], e["may_be_turnover"]) for e in result["growing"]] == [("leak", False)]
    assert [functions(entry)[0] for entry in result["turnover"]] == ["cache"]


def test_a_sampled_attach_says_when_it_cannot_tell_yet(save):
    path = save(sampled_cache(oldest_first=True))
    assert [entry["may_be_turnover"] for entry in report(path)["growing"]] == [True, True]
    assert "cannot be told yet" in memtrack("report", path).stdout


@pytest.mark.parametrize(
    "options, times, length, verdict, words",
    [
        ({}, [0], 10, "nothing-grows", "Nothing grows"),
        (dict(flags=HEAP), [0], 10, "nothing-grows", "Nothing grows"),
        ({}, [0.01, 0.02], 0.05, "too-short", "Too short to judge"),
        ({}, [1, 7, 9], 10, "too-sparse", "Too sparse to judge: the heap gained 2.00 MiB"),
        (dict(sample_bytes=MIB), [0], 10, "too-sparse", "too few samples"),
        ({}, [], 10, "too-sparse", "there are no allocations"),
    ],
)
def test_the_section_is_always_there(save, options, times, length, verdict, words):
    trace = Trace(**options)
    for time in times:
        trace.at(time)
        trace.alloc(MIB)
    trace.at(length)
    trace.exit()
    path = save(trace)
    assert_has(report(path), growing=[], growth_verdict=verdict)
    text = memtrack("report", path, "--full").stdout
    assert re.search(f"Still growing\n.*{words}", text, re.DOTALL)
    assert words in memtrack("report", path, "--metric", "growth").stdout


def test_growth_is_judged_within_a_window(save):
    trace = Trace()
    grow(trace, 0, 10, "main early")
    grow(trace, 10, 10, "main late")
    path = save(trace)
    for window, name in (["--to", 10], "early"), (["--from", 12], "late"):
        (entry,) = report(path, *window)["growing"]
        assert functions(entry)[0] == name
        assert entry["bytes_per_second"] == pytest.approx(100_000, rel=0.02)
    assert report(path, "--from", 5, "--to", 9)["growing"][0]["live_bytes"] == 900_000


def test_a_buffer_that_grows_by_realloc_in_even_steps_is_listed(save):
    trace, block = Trace(), None
    for tick in range(1, 1000):
        trace.at(tick / 100)
        block = trace.alloc(5000 * tick, "main append", fn="realloc", old=block)
    (entry,) = report(save(trace))["growing"]
    assert entry["bytes_per_second"] == pytest.approx(500_000, rel=0.02)


@pytest.mark.parametrize("entry_size", [0, 100, 6000, 30_000])
def test_a_leak_as_frequent_as_the_frees_of_earlier_blocks_is_no_turnover(save, entry_size):
    trace = Trace(HEAP | STACKS | ATTACHED)
    trace.event("footprint", 50_000_000, 0, 0)
    for tick in range(1000):
        trace.at(tick / 100)
        trace.alloc(10_000, "main leak")
        trace.free(0x9000000 + 64 * tick)
        if entry_size:
            trace.alloc(entry_size, "main cache")
    trace.event("footprint", 60_100_000, 0, 0)
    assert growing_functions(save(trace)) == ["leak"]


def test_small_blocks_that_go_do_not_excuse_large_ones_from_the_same_line(save):
    trace = Trace()
    for tick, block in enumerate([trace.alloc(16, "main load make") for _ in range(1000)]):
        trace.at(tick / 100)
        trace.free(block)
        trace.alloc(10_000, "main leak make")
    assert growing_functions(save(trace)) == ["make"]


@pytest.mark.parametrize("anon, shared", [(1, 0), (0, 1)])
def test_resident_memory_that_rises_outside_the_heap_is_said(save, anon, shared):
    trace = Trace()
    for tick in range(100):
        trace.at(tick / 10)
        trace.free(trace.alloc(12 * MIB))
        trace.event("footprint", MIB + anon * tick * MIB, 0, shared * tick * MIB)
    path = save(trace)
    assert_has(report(path), growing=[], growth_verdict="outside-heap")
    said = " ".join(memtrack("report", path).stdout.split())
    assert re.search(r"rose by 4\d\.\d MiB .* --mmap", said) and "Nothing grows" not in said


def test_a_sampled_heap_that_is_freed_at_the_end_keeps_its_error(save):
    """RSS gains 5 MiB in the second half, and 100 samples of 1 MiB could easily miss that."""
    trace = Trace(sample_bytes=MIB)
    blocks = [trace.alloc(1000) for _ in range(100)]
    for tick in range(100):
        trace.at(tick / 10)
        trace.free(trace.alloc(1000))
        trace.event("footprint", 100 * MIB + tick * MIB // 10, 0, 0)
    for block in blocks:
        trace.free(block)
    trace.at(10.2)
    trace.exit()
    assert report(save(trace))["growth_verdict"] == "nothing-grows"


def test_a_program_is_not_idle_while_its_workers_allocate(save):
    trace = Trace()
    for tick in range(100):
        trace.at(tick / 100)
        trace.free(trace.alloc(100))
    trace.fork(101)
    for tick in range(900):
        trace.at(1 + tick / 100)
        trace.free(trace.alloc(100))
    assert "idle" not in memtrack("report", save(trace)).stdout
