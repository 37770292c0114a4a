"""Sampled traces, leak scans and readings of resident pages, from traces that state them."""

import gzip
import json
import math
import random
import re
import statistics

import pytest
from support import MIB, assert_has, events, folded, functions, memtrack, refusal, report, run
from tracefile import (
    ATTACHED,
    HEAP,
    LEAK_CHECK,
    POOL_ESTIMATES,
    POOL_SAMPLES,
    PYTHON,
    RESIDENCY,
    STACKS,
    Trace,
)

INTERVAL = 4096
SIZES = dict(small=100, near=4000, large=50000)
BLOCKS = 600


def sampled(seed, extra=0):
    """Of each size, half of the blocks are freed in the second half. It keeps the sampled ones."""
    dice, trace, kept = random.Random(seed), Trace(sample_bytes=INTERVAL), []
    for name, size in SIZES.items():
        for number in range(BLOCKS + extra * (name == "near")):
            if dice.random() < 1 - math.exp(-size / INTERVAL):
                block = trace.alloc(size, f"main {name}")
                kept += [block] * (number % 2)
    trace.at(2)
    for block in kept:
        trace.free(block)
    return trace


def test_estimates_are_unbiased_and_their_errors_are_honest(save):
    paths = [save(sampled(seed)) for seed in range(100)]
    total = BLOCKS * sum(SIZES.values())
    whole = dict(allocations=3 * BLOCKS, allocated_bytes=total, peak_bytes=total)
    whole.update(leaked_bytes=total / 2, live_bytes=total / 2)
    for flags, truths in ([], whole), (["--from", 1], dict(growth_bytes=-total / 2)):
        results = [report(path, *flags) for path in paths]
        for key, truth in truths.items():
            values = [result[key] for result in results]
            error = statistics.mean(result["standard_errors"][key] for result in results)
            assert statistics.mean(values) == pytest.approx(truth, abs=3 * error / 10), key
            assert statistics.stdev(values) == pytest.approx(error, rel=0.25), key


def thinned(samples, seconds):
    """Beside a block of 8 MiB, some samples that each stand for 64 MiB live for a while."""
    trace = Trace(sample_bytes=INTERVAL)
    trace.alloc(8 * MIB, "main steady")
    blocks = [trace.alloc(64, "main thinned", interval=64 * MIB) for _ in range(samples)]
    trace.at(seconds)
    for block in blocks:
        trace.free(block)
    trace.at(3)
    trace.exit()
    return trace


@pytest.mark.parametrize("samples", [1, 4])
def test_a_few_brief_thinned_samples_make_no_peak(save, samples):
    path = save(thinned(samples, 0.5))
    result, whole = report(path), (8 + 64 * samples) * MIB
    assert result["peak_bytes"] == pytest.approx(8 * MIB + samples * INTERVAL, abs=200)
    assert result["processes"][0]["peak_bytes"] == result["peak_bytes"]
    assert result["peak_bytes"] + 2 * result["standard_errors"]["peak_bytes"] >= whole
    # The samples may have been fewer than usual, by two of their own errors.
    assert 2 * result["standard_errors"]["peak_bytes"] >= (samples + 1.99 * samples**0.5) * 64 * MIB
    assert result["allocated_bytes"] == pytest.approx(whole, abs=200)
    assert result["leaked_bytes"] == result["live_bytes"] == 8 * MIB


@pytest.mark.parametrize(("samples", "seconds"), [(1, 2), (10, 0.5), (25, 0.5)])
def test_thinned_samples_that_last_or_are_many_count_in_full(save, samples, seconds):
    path = save(thinned(samples, seconds))
    result = report(path)
    assert result["peak_bytes"] == pytest.approx((8 + 64 * samples) * MIB, abs=1000)
    assert sum(folded(path, "--metric", "peak").values()) == result["peak_bytes"]
    assert result["leaked_bytes"] == result["live_bytes"] == 8 * MIB


def test_a_thinned_sample_counts_in_full_at_an_exit_and_at_a_windows_edges(save):
    trace = Trace(sample_bytes=INTERVAL)
    trace.alloc(64, interval=64 * MIB)
    trace.at(0.5)
    trace.exit()
    path, whole = save(trace), pytest.approx(64 * MIB, abs=64)
    assert_has(report(path), leaked_bytes=whole, live_bytes=whole, peak_bytes=whole)
    assert_has(report(path, "--to", 0.2), live_bytes=whole, growth_bytes=whole)
    assert_has(report(path, "--from", 0.2), live_bytes=whole, growth_bytes=0)


def test_a_leak_that_thinning_may_have_missed_is_within_the_error(save):
    path = save(thinned(1, 0.5))
    assert_has(report(path)["standard_errors"], leaked_bytes=64 * MIB, live_bytes=64 * MIB)
    assert "sampled only once in 64.0 MiB" in " ".join(memtrack("report", path).stdout.split())


def test_rss_that_thinning_may_have_hidden_is_not_blamed_on_another_allocator(save):
    def text(samples):
        trace = Trace(sample_bytes=INTERVAL)
        for block in [trace.alloc(64, interval=64 * MIB) for _ in range(samples)]:
            trace.free(block)
        trace.event("footprint", 128 * MIB, 0, 0)
        return " ".join(memtrack("report", save(trace)).stdout.split())

    assert "does not explain" in text(0)
    assert "does not explain" not in text(2)


def test_a_change_that_may_be_noise_opens_with_its_error(save):
    trace = Trace(sample_bytes=INTERVAL)
    trace.at(2)
    trace.alloc(64)
    assert re.match(
        r"From .* grew by about 4.03 KiB ± ", memtrack("report", save(trace), "--from", 1).stdout
    )


def test_a_fall_in_a_summary_has_the_error_of_the_rise(save):
    trace = Trace(sample_bytes=INTERVAL)
    stack, blocks = trace.stack("main cache"), (30 * MIB, 30 * 1024)
    trace.at(1)
    sizes_and_span = 1024, 1024, 0, 0, 0, 0
    trace.event(
        "history", stack, *blocks, 5 * MIB, *blocks, 5 * MIB, 5120, 36, 0, 0, 0, *sizes_and_span
    )
    trace.at(3)
    trace.event("history", stack, *[0] * 11, *sizes_and_span)
    trace.at(5)
    path = save(trace)
    for start, end, growth in (0.5, 2, 30 * MIB), (2, 4, -30 * MIB), (0.5, 4, 0):
        result = report(path, "--from", start, "--to", end)
        assert result["growth_bytes"] == growth
        assert result["standard_errors"]["growth_bytes"] == (5 * MIB if growth else INTERVAL)


def test_the_stacks_that_a_summary_added_up_are_not_taken_for_a_line(save):
    trace = Trace(sample_bytes=INTERVAL)
    stack = trace.stack(["[memtrack]![other stacks]"])
    trace.event("history", stack, *[30 * MIB, 30, 0] * 2, 0, 30, 0, 0, 0, MIB, MIB, 0, 0, 0, 0)
    assert "at many small places" in memtrack("report", save(trace)).stdout.splitlines()[0]


def long_step(trace, stack, before, after):
    """A stack goes from one number of 1 MiB blocks to another, at some time from 1 s to 9 s."""
    rise = max(after - before, 0)
    figures = after * MIB, after, 0, rise * MIB, rise, 0, 0, rise, 0, 0, 0, MIB, MIB
    trace.at(5)
    trace.event("history", trace.stack(stack), *figures, 4000, 4000, 0, 0)


def test_a_window_that_cuts_a_step_of_a_leak_has_no_frees(save):
    trace = Trace(sample_bytes=INTERVAL)
    long_step(trace, "main leak", 0, 80)
    trace.at(10)
    path = save(trace)
    for start in 2, 4.5, 7:
        assert_has(report(path, "--from", start, "--to", start + 1), allocations=10, frees=0)


def test_a_leak_in_one_long_step_is_not_said_not_to_grow(save):
    trace = Trace(sample_bytes=INTERVAL)
    trace.event("summary", 0)
    long_step(trace, "main leak", 0, 8000)
    for number in range(100):
        trace.at(5.1 + number / 4)
        trace.free(trace.alloc(MIB, "main churn"))
    trace.event("summary", 2)
    path = save(trace)
    assert report(path, "--from", 0.5)["growth_verdict"] == "too-sparse"
    assert "too rough here" in memtrack("report", path, "--from", 0.5).stdout


def test_the_errors_of_rising_and_falling_steps_do_not_cancel_out(save):
    trace = Trace(sample_bytes=INTERVAL)
    for number in range(100):
        stack = trace.stack(f"main burst{number}")
        trace.event("history", stack, *[8 * MIB, 8, 0] * 2, 0, 8, 0, 0, 0, MIB, MIB, 0, 0, 0, 0)
    for number in range(100):
        long_step(trace, f"main leak{number}", 0, 8)
        long_step(trace, f"main burst{number}", 8, 0)
    trace.at(10)
    # By 4 s the leaks have reached 300 MiB, and the bursts may all still be live.
    result = report(save(trace), "--to", 4)
    assert result["live_bytes"] + 2 * result["standard_errors"]["live_bytes"] >= 1100 * MIB


def test_a_burst_in_many_stacks_is_within_the_errors_of_the_total_and_of_its_rows(save):
    trace = Trace(sample_bytes=INTERVAL)
    trace.at(5)
    for number in range(100):
        figures = 0, 0, 0, 8 * MIB, 8, 0, 0, 8, 0, 0, 0, MIB, MIB
        trace.event("history", trace.stack(f"main path{number} burst"), *figures, 4000, 4000, 0, 0)
    trace.at(10)
    # Nearly all of the 800 blocks may have come in this second.
    result = report(save(trace), "--from", 4, "--to", 5, "--metric", "allocated", "--top", 100)
    errors = result["standard_errors"]
    assert result["allocations"] + 3 * errors["allocations"] >= 800
    assert result["allocated_bytes"] + 3 * errors["allocated_bytes"] >= 800 * MIB
    rows = [site["standard_errors"]["allocated_bytes"] for site in result["sites"]]
    assert 50 * MIB + 3 * math.hypot(*sorted(rows)[:50]) >= 400 * MIB


def test_a_cache_that_replaces_its_samples_has_the_error_of_both_edges(save):
    trace = Trace(sample_bytes=INTERVAL)
    cache = 4 * MIB, 8192, 128 << 10  # bytes, blocks and the error of a thousand samples
    for second in range(1, 10):
        trace.at(second)
        figures = *cache, *cache, 256, 1024, 0, 0, 0, 512, 512
        trace.event("history", trace.stack("main cache"), *figures, 0, 0, 0, 0)
    trace.at(10)
    errors = report(save(trace), "--from", 2.5, "--to", 7.5)["standard_errors"]
    assert errors["growth_bytes"] == pytest.approx(math.sqrt(2) * cache[2], rel=0.01)


@pytest.mark.parametrize("rises_are_shown", ["in the window", "before it"])
def test_a_window_far_shorter_than_the_steps_gets_no_verdict(save, rises_are_shown):
    """Each stack rose at some time from 1 s to 9 s: perhaps all before the window, or all in it."""
    trace = Trace(sample_bytes=INTERVAL)
    start_ms = 4000 if rises_are_shown == "in the window" else 2000
    for number in range(200):
        now_ms = start_ms + 5 * number
        trace.at(now_ms / 1000)
        figures = MIB, 1, 0, MIB, 1, 0, 0, 1, 0, 0, 0, MIB, MIB, now_ms - 1000, 9000 - now_ms
        trace.event("history", trace.stack(f"main path{number} cache"), *figures, 0, 0)
    for number in range(200):
        trace.at(max(start_ms / 1000 + 1, 4) + number / 200)
        trace.free(trace.alloc(MIB, "main churn"))
    trace.at(10)
    assert report(save(trace), "--from", 4, "--to", 5)["growth_verdict"] == "too-sparse"


@pytest.mark.parametrize("function, verdict", [("entry", "too-sparse"), ("leak", "growing")])
def test_a_rise_may_replace_what_a_step_of_the_same_line_hides(save, function, verdict):
    """A cache of 100 MiB is filled at once, and its entries go one by one in a step of 10 s."""
    trace = Trace(sample_bytes=INTERVAL)
    figures = 0, 0, 0, 100 * MIB, 100, 0, 0, 100, 0, 0, 0, MIB, MIB, 0, 10000, 2 * 50 * MIB, 0
    trace.event("history", trace.stack("main fill entry"), *figures)
    for number in range(100):
        trace.at(number / 10)
        trace.alloc(MIB, f"main serve {function}")
    assert report(save(trace), "--from", 1, "--to", 6)["growth_verdict"] == verdict


def test_temporaries_are_not_counted_among_sampled_python_objects(save):
    trace = Trace(HEAP | STACKS | PYTHON | POOL_SAMPLES)
    trace.free(trace.alloc(1000))
    path = save(trace)
    assert report(path)["temporary_allocations"] is None
    assert "--python-objects" in refusal("report", path, "--metric", "temporary")


def test_every_view_gives_estimates_and_says_so(save, tmp_path):
    path = save(sampled(0))
    result = report(path)
    assert_has(result, sample_bytes=INTERVAL, temporary_allocations=None)
    assert sum(folded(path, "--metric", "allocated").values()) == result["allocated_bytes"]
    weights = [(event["size"], event["weight"]) for event in events(path) if "weight" in event]
    assert sum(size * weight for size, weight in weights) == pytest.approx(
        result["allocated_bytes"], rel=1e-4
    )
    assert re.search(r"Peak heap .* MiB +± ", memtrack("report", path).stdout)
    for name in "folded", "svg", "html", "pprof", "heaptrack", "codspeed":
        done = memtrack("export", path, "--format", name, binary=True)
        output = gzip.decompress(done.stdout) if name == "pprof" else done.stdout
        assert b"stimate" in (done.stderr if name == "codspeed" else output), name
    memtrack("export", path, "-o", tmp_path / "a.heaptrack")
    printed = run("heaptrack_print", tmp_path / "a.heaptrack").stdout
    assert f"calls to allocation functions: {result['allocations']} " in printed
    for command in (
        ["report", path, "--metric", "temporary"],
        ["diff", path, path, "--fail-on", "temporary>0"],
    ):
        assert "'temporary': it is sampled" in refusal(*command)


def test_a_figure_without_samples_has_an_error(save):
    empty, freed = Trace(sample_bytes=INTERVAL), Trace(sample_bytes=INTERVAL)
    errors = report(save(empty))["standard_errors"]
    assert_has(errors, peak_bytes=INTERVAL, leaked_bytes=INTERVAL, allocations=INTERVAL // 16)
    assert re.search(r"Peak heap +0 B +± 4.00 KiB", memtrack("report", save(empty)).stdout)
    freed.free(freed.alloc(MIB))
    errors = report(save(freed))["sites"][0]["standard_errors"]
    assert_has(errors, allocated_bytes=0, leaked_bytes=INTERVAL)


def test_a_count_of_large_blocks_allows_for_small_ones_that_were_not_sampled(save):
    trace = Trace(sample_bytes=INTERVAL)
    for _ in range(10):
        trace.alloc(INTERVAL)
    assert_has(report(save(trace))["standard_errors"], allocations=INTERVAL // 16)


def test_a_sampled_trace_does_not_guess_at_pinned_pages(save):
    trace = Trace(HEAP | STACKS | RESIDENCY, sample_bytes=INTERVAL)
    trace.alloc(MIB, "main small")
    trace.reading({"main small": (MIB, 90 * MIB)}, live=MIB, pinned=90 * MIB, free=9 * MIB)
    path = save(trace)
    result, text = report(path), memtrack("report", path).stdout
    assert_has(result, resident_bytes=MIB, pinned_bytes=None)
    assert_has(result["residency"]["parts"], live=MIB, pinned=None, free=None, unused=99 * MIB)
    assert re.search("99.0 MiB +99.0% +unused room", text) and "pinned" not in text
    assert "share a page" in refusal("report", path, "--metric", "pinned")


def test_a_gate_does_not_fail_on_sampling_noise(save):
    paths = [save(sampled(seed)) for seed in range(21)]
    rules = "--fail-on=allocated>0", "--fail-on=count>0", "--fail-on=stack:leaked>0"
    texts = [memtrack("diff", *pair, *rules).stdout for pair in zip(paths, paths[1:])]
    assert all("could not be judged, given the sampling noise" in text for text in texts)
    worse = save(sampled(99, extra=BLOCKS))
    result = json.loads(memtrack("diff", paths[0], worse, *rules, "--format=json", status=1).stdout)
    assert [functions(stack)[0] for stack in result["rules"][0]["blamed_stacks"]] == ["near"]


@pytest.mark.parametrize(
    "flags, pool",
    [
        (0, None),
        (PYTHON, "exact"),
        (PYTHON | POOL_ESTIMATES, "sampled"),
        (PYTHON | POOL_SAMPLES, "sampled"),
    ],
)
def test_a_sampled_python_pool_is_named(save, flags, pool):
    path = save(Trace(HEAP | flags))
    assert report(path)["python_pool"] == pool
    assert ("--python-objects" in memtrack("diff", path, path).stdout) == (pool == "sampled")


def scanned(flags=0):
    trace = Trace(HEAP | STACKS | LEAK_CHECK | flags)
    trace.alloc(MIB, "main cache")
    head = trace.alloc(24, "main new_list")
    nodes = [trace.alloc(100, "main new_node") for _ in range(3)]
    trace.scan([head], nodes)
    return trace


def test_lost_blocks_lead_the_report(save, tmp_path):
    path = save(scanned())
    text, result = memtrack("report", path).stdout, report(path)
    assert text.startswith("The program lost 324 B in 4 blocks; 24 B of it was allocated at ")
    assert re.search(
        r"\napp\n +Unreachable +324 B +in 4 allocations: 24 B lost directly, 300 B ind", text
    )
    assert text.index("new_node") < text.index("cache")
    assert text.index("by unreachable bytes") < text.index("  new_node") < text.index("  cache")
    assert_has(result, unreachable_bytes=324, indirect_bytes=300, leaked_bytes=MIB + 324)
    assert functions(result["sites"][0])[0] == "new_node"
    assert folded(path, "--metric", "unreachable") == {"main;new_node": 300, "main;new_list": 24}
    (tmp_path / "known").write_text("leak:new_node\n")
    assert report(path, "--suppressions", tmp_path / "known")["unreachable_bytes"] == 24
    assert "none is invented" in memtrack("report", save(scanned(ATTACHED))).stdout


def test_a_gate_on_leaks_needs_every_process_scanned(save):
    clean, cut_off = (Trace(HEAP | STACKS | LEAK_CHECK) for _ in range(2))
    for trace in clean, cut_off:
        trace.alloc(MIB, "main cache")
        trace.scan()
    base, rule = save(clean), ("--fail-on", "unreachable>0")
    assert "new_list" in memtrack("diff", base, save(scanned()), *rule, status=1).stdout
    assert "--leak-check" in refusal("diff", base, save(Trace()), *rule)
    assert "unreachable_bytes" not in report(save(Trace()))
    cut_off.fork(101)
    cut_off.alloc(8)
    cut_off.exit(137, signal=9)
    killed = save(cut_off)
    assert "process 101" in refusal("diff", base, killed, *rule)
    assert [process["scanned"] for process in report(killed)["processes"]] == [True, False]
    assert "was not scanned" in memtrack("report", killed).stdout


def fragmented():
    """RSS peaks at 1 s. At 2 s most is freed but RSS is within 2% of that; at 3 s it is low."""
    trace = Trace(HEAP | STACKS | RESIDENCY)
    trace.alloc(900 * MIB, "main untouched")
    trace.at(1)
    trace.reading({"main big": (99 * MIB, 0), "main small": (MIB, 0)}, live=100 * MIB, files=MIB)
    trace.at(2)
    trace.reading(
        {"main small": (MIB, 90 * MIB)}, live=MIB, pinned=90 * MIB, free=8 * MIB, files=MIB
    )
    trace.at(3)
    trace.reading({"main small": (4096, 0)}, live=4096, files=MIB)
    return trace


def test_the_rss_is_split_at_the_last_reading_near_its_highest(save):
    path = save(fragmented())
    result, text = report(path), memtrack("report", path).stdout
    assert_has(result, resident_bytes=MIB, pinned_bytes=90 * MIB)
    assert (
        sum(result["residency"]["parts"].values()) == result["residency"]["rss_bytes"] == 100 * MIB
    )
    assert "The largest part of RSS, 90.0%, is fragmentation" in text
    assert folded(path, "--metric", "pinned") == {"main;small": 90 * MIB}
    assert folded(path, "--metric", "resident", "--at", 1.4) == {
        "main;big": 99 * MIB,
        "main;small": MIB,
    }
    assert folded(path, "--metric", "resident", "--at", 2.6) == {"main;small": 4096}
    assert "--resident" in refusal("report", save(Trace()), "--metric", "pinned")
    assert "by stack, not by block" in refusal(
        "report", path, "--metric", "pinned", "--min-size", 9
    )


def test_only_processes_that_ran_together_are_summed(save):
    trace = Trace(HEAP | STACKS | RESIDENCY)
    trace.reading({"main parent": (1, 0)}, live=1)
    for child, size in (101, 20), (102, 300):
        trace.switch(100)
        trace.fork(child)
        trace.reading({"main child": (size, 0)}, live=size)
        trace.exit()
    assert folded(save(trace), "--metric", "resident") == {"main;child": 300, "main;parent": 1}


def test_sampled_and_exact_blocks_share_a_trace(save):
    trace = Trace(HEAP | STACKS | PYTHON | POOL_SAMPLES)
    for _ in range(100):
        trace.alloc(64, "main both", interval=16384)
        trace.free(trace.alloc(1000, "main both"))
    path, objects = save(trace), 100 / -math.expm1(-64 / 16384)
    small, large = report(path, "--max-size", "64"), report(path, "--min-size", "65")
    assert small["allocations"] == round(objects)
    assert small["leaked_bytes"] == pytest.approx(objects * 64, rel=1e-4)
    assert small["standard_errors"]["leaked_bytes"] == pytest.approx(objects * 6.4, rel=0.01)
    assert_has(large, allocations=100, allocated_bytes=100_000, leaked_bytes=0)
    assert large["standard_errors"]["allocated_bytes"] == 0
