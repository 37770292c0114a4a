"""The short report: its opening sentences, its 50 lines, the user's own frame, and advice."""

import re

import pytest
from recording import compiled
from support import MIB, cpu_profile, folded, memtrack, report, server
from tracefile import (
    ATTACHED,
    HEAP,
    INTERPRETED,
    LEAK_CHECK,
    MMAP,
    PYTHON,
    REGIONS,
    RESIDENCY,
    RSS,
    STACKS,
    Trace,
)

HASH = "1949cf8c6b5b557f"


def text_of(path, *flags):
    return memtrack("report", path, *flags).stdout


def opening(path, *flags):
    return text_of(path, *flags).split("\n\n")[0].splitlines()


def python(trace, *places):
    return [
        trace.location("[python]", (name, file, line), kind=INTERPRETED)
        for name, file, line in places
    ]


def test_the_peak_is_named_with_its_line_and_process(save):
    first, second, *_ = opening(save(server()))
    assert first == (
        "The heap peaks at 7.81 KiB; 50% of it was allocated at app.c:30 (serve), "
        "in process 100 (app --port 80)."
    )
    assert second == "Another 38% was allocated at app.c:61 (render)."


def test_the_process_named_is_the_one_that_holds_most(save):
    trace = Trace(argv=["master"])
    for pid, size in (101, 10), (102, MIB), (103, 10):
        trace.switch(100)
        trace.fork(pid)
        trace.exec("worker")
        trace.alloc(size, "main:1 serve:2")
    assert "app.c:2 (serve), in process 102 (worker) and others" in opening(save(trace))[0]


def test_a_loss_is_traced_to_what_is_lost_directly(save):
    trace = Trace(HEAP | STACKS | LEAK_CHECK)
    head, node = trace.alloc(24, "main:1 new_list:10"), trace.alloc(9000, "main:2 new_node:20")
    trace.scan([head], [node])
    trace.exit()
    first, second, *_ = opening(save(trace))
    assert re.match(r"The program lost 8.81 KiB in 2 blocks; 24 B .* app.c:10 ", first)
    assert re.match(r"Another 8.79 KiB .* app.c:20 .*only lost blocks point to it", second)


def test_lost_blocks_of_no_size_are_a_leak(save):
    trace = Trace(HEAP | STACKS | LEAK_CHECK)
    trace.scan([trace.alloc(0, "main:1 empty:5") for _ in range(3)])
    trace.exit()
    text = text_of(save(trace))
    assert re.match(r"The program lost 3 blocks of 0 B, .* app.c:5 ", text)
    assert not re.search("(?i)no leak|none was seen|no allocation", text)


def test_every_growing_line_is_named_before_lesser_tables(save):
    trace = Trace()
    for tick in range(300):
        trace.at(tick / 30)
        for line in range(101, 110):
            trace.alloc(line, f"main:1 a:2 b:3 c:4 leak:{line} /usr/lib/libx.so!new:1")
            trace.free(trace.alloc(8, "main:1 scratch:7 /usr/lib/libx.so!new:1"))
    text = text_of(save(trace))
    assert all(f"app.c:{line}" in text for line in range(101, 110)) and "scratch" not in text


@pytest.mark.parametrize("samples, blames", [(2, False), (50, True)])
def test_a_few_samples_blame_no_line(save, samples, blames):
    trace = Trace(sample_bytes=MIB)
    for _ in range(samples):
        trace.alloc(64, "main:1 parse:9")
    first = opening(save(trace))[0]
    assert ("app.c:9" in first, "too few samples" in first) == (blames, not blames)
    assert ("±" in first) == (not blames)


def test_a_trace_of_regions_does_not_speak_for_the_rest(save):
    trace = Trace(HEAP | STACKS | REGIONS)
    for tick in range(300):
        trace.at(tick / 30)
        trace.event("rss", (10 + tick) * MIB, 0, 0)
        trace.free(trace.alloc(8))
    assert "outside them was not recorded" in opening(save(trace))[-1]


def test_a_heap_that_is_freed_at_the_end_explains_its_pages(save):
    trace, blocks = Trace(HEAP | STACKS | RSS), []
    for tick in range(300):
        trace.at(tick / 30)
        trace.event("rss", (10 + tick) * MIB, 0, 0)
        blocks.append(trace.alloc(MIB))
    for tick, block in enumerate(blocks):
        trace.at(10 + tick / 600)
        trace.free(block)
    trace.exit()
    assert "resident memory" not in text_of(save(trace))


def test_a_test_runner_is_not_the_user_and_is_left_out(save):
    trace = Trace(HEAP | STACKS | PYTHON)
    outer = python(trace, ("call", "/env/site-packages/pluggy/_callers.py", 1))
    plugin = python(trace, ("ask", "/tmp/plugins/pytest_memtrack.py", 2))
    trace.alloc(9, outer + plugin + python(trace, ("test_a", "test_a.py", 3)) + plugin)
    path = save(trace)
    assert "at test_a.py:3 " in opening(path)[0] and "pluggy" not in text_of(path)
    assert "pluggy" in text_of(path, "--depth", 0)


def test_growth_leads_while_it_goes_on_and_is_summed_by_line(save):
    trace = Trace()
    trace.alloc(100 * MIB, "main:1 load:5")
    for tick in range(1000):
        trace.at(tick / 100)
        trace.alloc(500, "main:2 remember:30 /usr/lib/libdb.so!put:1")
        trace.alloc(500, "main:2 remember:30 /usr/lib/libdb.so!index:2")
    first, second, *_ = opening(save(trace))
    assert re.match(r"The heap grows by 9[78]\.\d KiB/s at app.c:30 \(remember\), in proc", first)
    assert "app.c:5 (load)" in second


def test_growth_over_many_callers_is_traced_to_their_one_line(save):
    trace = Trace()
    trace.alloc(MIB, "main:1 dispatch:2 warm_up:3")
    for number in range(300):
        trace.at(1 + number / 30)
        trace.alloc(100, f"main:1 dispatch:2 handler{number}:4 remember:50")
    path = save(trace)
    assert report(path)["growing"][0]["stacks"] > 1
    assert re.match(r"The heap grows by .*/s at app.c:50 \(remember\)", opening(path)[0])


def test_the_start_up_of_a_finished_job_comes_after_its_peak(save):
    trace = Trace()
    for tick in range(1000):
        trace.at(tick / 100)
        trace.alloc(1000, "main:1 start_up:2")
    trace.free(trace.alloc(100 * MIB, "main:3 join:4"))
    trace.exit()
    first, second = opening(save(trace))
    assert "app.c:4 (join)" in first and re.match(r"The heap grew .* app.c:2 ", second)


def test_the_fastest_growth_is_said_although_the_peak_names_its_line(save):
    trace = Trace()
    for tick in range(1000):
        trace.at(tick / 1000)
        trace.alloc(9000, "main:1 remember:2")
        trace.alloc(100, "main:3 count:4")
    trace.exit()
    peak, fastest, slower = opening(save(trace))
    assert re.match(r"The heap peaks .* app.c:2 ", peak)
    assert re.match(r"The heap grew by 8.5\d MiB/s at app.c:2 ", fastest)
    assert re.match(r"It also grew .* app.c:4 ", slower)


def test_two_blocks_close_together_do_not_set_the_rate(save):
    trace = Trace()
    for tick in range(1000):
        trace.at(tick / 100)
        trace.free(trace.alloc(8, "main:1 scratch:7"))
        if tick in (0, 10, 20, 30, 40, 500, 965, 985):
            trace.alloc(16000, "main:1 remember:2")
    (growing,) = report(save(trace))["growing"]
    assert growing["bytes_per_second"] <= 8 * 16000 / 10


def test_a_wrapper_is_named_beside_its_caller(save):
    trace = Trace()
    trace.alloc(700, "main:1 parse:10 xmalloc:90")
    trace.alloc(200, "main:2 render:20 xmalloc:90")
    assert "at app.c:10 (parse) through app.c:90 (xmalloc)" in opening(save(trace))[0]


@pytest.mark.parametrize(
    "module, file",
    [
        ("[python]", "/usr/lib/python3.11/copy.py"),
        ("[python]", "/opt/env/lib/python3.12/site-packages/pandas/core/frame.py"),
        ("[python]", "/usr/lib/python3/dist-packages/numpy/core/numeric.py"),
        ("[python]", "<frozen importlib._bootstrap>"),
        ("[python]", "<string>"),
        ("/usr/lib/x86_64-linux-gnu/libxml2.so.2", "./parser.c"),
        ("/srv/app", "/usr/include/boost/container/vector.hpp"),
        ("/srv/app", f"/home/me/.cargo/registry/src/index-{HASH}/serde-1.0.1/src/de.rs"),
        ("/srv/app", f"/cache/registry/src/index-{HASH}/serde-1.0.1/src/de.rs"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--full"], ["--depth", 2], ["--markdown"]])
def test_the_users_frame_shows_below_any_library(save, module, file, flags):
    kind, name = (INTERPRETED, "<module>") if module == "[python]" else (0, "deep")
    trace = Trace(HEAP | STACKS | PYTHON)
    own = trace.location(module if kind else "/srv/app", ("job", "/registry/src/job", 7), kind=kind)
    for size in range(1, 30):
        library = [trace.location(module, (name, file, n), kind=kind) for n in range(size, 60)]
        trace.alloc(size, [own, *library])
    path = save(trace)
    assert re.search("all of it .*/registry/src/job:7", opening(path, *flags)[0])
    assert "\n    job  /registry/src/job:7\n" in text_of(path, *flags)


def test_a_script_from_the_command_line_is_the_users(save):
    trace = Trace(HEAP | STACKS | PYTHON)
    frames = ("<module>", "<string>", 1), ("loads", "/usr/lib/python3.11/json/__init__.py", 9)
    trace.alloc(8, python(trace, *frames))
    assert "at <string>:1 " in opening(save(trace))[0]


def test_a_long_path_keeps_its_file_and_line(save):
    trace = Trace()
    trace.alloc(8, [trace.location("/bin/app", ("fill", "/folder" * 40 + "/table.c", 12))])
    assert text_of(save(trace)).count("/table.c:12") == 2


def everything():
    """Has something to say in every section."""
    trace = Trace(HEAP | STACKS | RSS | MMAP | REGIONS | LEAK_CHECK | RESIDENCY | ATTACHED)

    def deep(name):
        return " ".join(f"{name}_{n}:{n + 1}" for n in range(40))

    for number in range(20):
        trace.switch(100)
        trace.fork(200 + number)
        trace.event("partly_seen", text="its pool is private")
        trace.start(f"region{number}")
        trace.fail(MIB, deep(f"fail{number}"))
        trace.mmap(number << 32, 100 * MIB, deep(f"map{number}"))
        unnamed = trace.location(f"/opt/lib{number}.so", (None, None, 0), build_id=f"{number:040}")
        trace.scan([trace.alloc(MIB, [unnamed])] * (number % 2), obstacle="busy" * (~number % 2))
        trace.stop(f"region{number}")
        trace.exit(137, signal=9)
    trace.switch(100)
    for tick in range(300):
        trace.at(1 + tick / 30)
        for number in range(8):
            trace.alloc(1000, deep(f"grow{number}"))
            trace.free(trace.alloc(10, deep(f"scrap{number}")))
    trace.reading({deep("grow0"): (MIB, 9 * MIB)}, live=MIB, pinned=9 * MIB, free=MIB, files=MIB)
    return trace


@pytest.mark.parametrize("flags", ["", "--metric count", "--metric growth --from 2", "--at 5"])
def test_the_fullest_report_has_fifty_lines_and_each_stack_once(save, flags):
    path = save(everything())
    text = text_of(path, *flags.split())
    assert 30 < len(text.splitlines()) <= 50 < len(text_of(path, "--full").splitlines())
    callers = re.findall(r"^    \w+_38  .*", text, re.M)
    assert callers and len(callers) == len(set(callers))


def test_a_cpu_report_has_fifty_lines(save):
    text = text_of(save(cpu_profile(**{f"work{n}": n for n in range(1, 40)})))
    assert "Top functions" in text and len(text.splitlines()) <= 50


def test_top_lifts_the_limit(save):
    text = text_of(save(everything()), "--metric", "count", "--top", 16)
    assert len(re.findall(r"(?:grow|scrap)\d_38  ", text)) == 16


def test_tables_that_say_nothing_are_left_out(save):
    trace = Trace()
    trace.alloc(8, "main:1 only:2")
    trace.exit()
    text = text_of(save(trace))
    assert re.findall("^(?:Top|Still|Alloc|Proc|Thread).*", text, re.M) == [
        "Top stacks by peak heap (1 of 1)"
    ]


@pytest.mark.parametrize("flags", ["", "--full", "--metric leaked", "--metric leaked --full"])
def test_at_exit_is_not_said_of_a_running_process(save, flags):
    trace = Trace()
    trace.alloc(8)
    trace.fork(101)
    trace.switch(101, tid=102)
    trace.alloc(8)
    trace.switch(100)
    trace.exit()
    assert "at exit" not in text_of(save(trace), *flags.split())
    assert "at exit" in text_of(save(trace), "--pid", 100, *flags.split())


def realloc_chain(trace):
    block = None
    for size in range(256, MIB + 1, 256):
        block = trace.alloc(size, "main:1 work:9", fn="realloc", old=block)


def vector(trace):
    for _ in range(100):
        old = trace.alloc(4, "main:1 work:9")
        for power in range(3, 17):
            new = trace.alloc(1 << power, "main:1 work:9")
            trace.free(old)
            old = new
        trace.free(old)


def scraps(size, stack="main:1 work:9"):
    def act(trace):
        for _ in range(2000):
            trace.free(trace.alloc(size, stack))

    return act


def cache(trace):
    blocks = [trace.alloc(100, "main:1 work:9") for _ in range(500)]
    for number in range(3000):
        new = trace.alloc(50 + number * 7919 % 1000, "main:1 work:9")
        trace.free(blocks[number % 500])
        blocks[number % 500] = new


@pytest.mark.parametrize(
    "act, facts, advice",
    [
        (
            realloc_chain,
            "chain of 4,095 reallocs",
            "Reserve room for 1.00 MiB at the start, or double",
        ),
        (
            vector,
            "100 vectors or buffers that regrow 1,400 times",
            "Reserve room for 64.0 KiB at the start.",
        ),
        (scraps(64), "of 64 B, live for 1.00 us on average", "keep 64 B on the stack"),
        (scraps(MIB), "of 1.00 MiB, live for 1.00 us", "reuse a buffer of 1.00 MiB"),
        (scraps(64, "main:1 /usr/lib/libz.so!deflate:1"), "of 64 B, live for 1.00 us", None),
        (cache, "3,500 allocations of 50 B to 1.02 KiB", None),
    ],
)
def test_advice_needs_clear_evidence(save, act, facts, advice):
    trace = Trace()
    act(trace)
    path = save(trace)
    assert facts in text_of(path)
    if advice:
        assert re.search(f"app.c:9 .*{advice}", "\n".join(opening(path)))
    else:
        assert not re.search("Reserve|instead", text_of(path, "--full"))


@pytest.mark.parametrize(
    "line, advice",
    [
        ("for (int i = 0; i < 1 << 20; i++) numbers.push_back(i);", "Reserve room for 4.00 MiB"),
        (
            "for (int n = 64; n <= 1 << 20; n += 64) block = realloc(block, n);",
            "Reserve room for 1.00 MiB",
        ),
        (
            "for (int i = 0; i < 5000; i++) block = std::vector<char>(99).data();",
            "99 B on the stack",
        ),
    ],
)
def test_a_compiled_program_gets_its_advice(tmp_path, recorder, line, advice):
    source = (
        "#include <cstdlib>\n#include <vector>\nstd::vector<int> numbers; void *volatile block;"
    )
    program = compiled(tmp_path, f"{source}\nint main() {{ {line} }}\n", "-O2")
    memtrack("record", "-o", tmp_path / "trace", "--", program)
    assert re.search(f"program.cc:4 .*{advice}", "\n".join(opening(tmp_path / "trace")))


@pytest.mark.parametrize(
    "act", ["try { throw i; } catch (int) {}", "std::thread([] {}).join();", "m[i]; m.erase(i);"]
)
def test_what_cannot_go_on_the_stack_gets_no_advice(tmp_path, recorder, act):
    source = "#include <map>\n#include <thread>\nstd::map<int, int> m;\n"
    source += f"int main() {{ for (int i = 0; i < 1100; i++) {{ {act} }} }}"
    memtrack("record", "-o", tmp_path / "trace", "--", compiled(tmp_path, source, "-O1"))
    text = text_of(tmp_path / "trace", "--full")
    assert "program.cc:4" in text and "instead" not in text and "missing" not in text


@pytest.mark.parametrize("flags", [[], ["--full"]])
def test_a_growing_buffer_is_not_counted_again_at_each_step(save, flags):
    trace = Trace()
    realloc_chain(trace)
    path = save(trace)
    assert re.search(r"Allocations +4,096 +1.00 MiB in all", text_of(path, *flags))
    assert "GiB in all" not in text_of(path, *flags)
    assert report(path)["allocated_bytes"] == sum(range(256, MIB + 1, 256))


@pytest.mark.parametrize(
    "pattern, left",
    [
        ("third_party", "main;pack"),
        ("table.c", "main;pack"),
        ("^table\\.c$", "main;pack"),
        ("/src/third_party/", "main;pack"),
        ("libzip", "main;insert"),
        ("zip", "main;insert"),
        ("ack", "main;insert"),
        ("pool", None),
    ],
)
def test_hide_matches_files_and_modules_and_says_when_it_matches_nothing(save, pattern, left):
    trace = Trace()
    frames = [
        trace.location("/srv/spooler", ("main", "/src/main.c", 1)),
        trace.location("/srv/spooler", ("insert", "/src/third_party/table.c", 2)),
        trace.location("/opt/libzip2.so.1", ("pack", None, 0)),
    ]
    trace.alloc(8, frames)
    path = save(trace)
    assert folded(path, "--hide", pattern) == {left or "main;insert;pack": 8}
    for command in ["report", path], ["diff", path, path]:
        said = memtrack(*command, "--hide", pattern).stderr
        assert said.count("matches no function, file or module") == (not left)
