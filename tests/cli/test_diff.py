import html
import json
import random
import re
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from support import (
    HOSTILE_AS_SHOWN,
    MEMTRACK,
    MIB,
    assert_has,
    cpu_profile,
    functions,
    hostile,
    memtrack,
    refusal,
    run,
    server,
)
from tracefile import HEAP, REGIONS, Trace


def build(shift=0, cache=1000, index=5000, suffix=""):
    trace = Trace()
    trace.alloc(300, f"main:{5 + shift} load{suffix}:{9 + shift}")
    if index:
        trace.alloc(index, f"main:{6 + shift} /lib/libindex.so!build_index:{20 + shift}")
    trace.alloc(cache, f"main:{7 + shift} grow_cache:{30 + shift}")
    return trace


def diff_json(*arguments, **options):
    return json.loads(memtrack("diff", "--format", "json", *arguments, **options).stdout)


def test_moved_lines_and_clone_suffixes_are_no_difference(save):
    paths = save(build()), save(build(shift=4, suffix=".isra.0"))
    assert "No differences" in memtrack("diff", *paths, "--fail-on", "peak>0").stdout
    assert_has(diff_json(*paths), stacks=[], failed=False, complete=True)


def test_unnamed_frames_match_by_library_and_claim_no_single_address(save):
    base, head = Trace(), Trace()
    base.alloc(1, ["main", base.location("/lib/libz.so.1.2", (None, None, 0))])
    for module in "/lib/libz.so.1.3", "/opt/libz.so.1.3":
        head.alloc(2, ["main", head.location(module, (None, None, 0))])
    text = memtrack("diff", save(base), save(head)).stdout
    assert "+3 B  from 1 B to 4 B\n    [libz.so]\n    main  app.c:1\n" in text


def test_a_blamed_stack_keeps_its_lines_unless_it_has_several_itself(save):
    base, head = Trace(), Trace()
    for trace in base, head:
        trace.alloc(1, "main:5 load:20")
    head.alloc(300, "main:6 parse:30")
    head.alloc(200, "main:6 parse:31 copy:40")
    head.alloc(50, "main:7 render:50")
    head.alloc(50, "main:7 render:51")
    text = memtrack("diff", save(base), save(head), "--fail-on", "leaked>0", status=1).stdout
    assert "300 B\n    parse  app.c:30\n    main  app.c:6\n" in text
    assert "200 B\n    copy  app.c:40\n    parse  app.c:31\n    main  app.c:6\n" in text
    assert "100 B\n    render  app.c\n    main  app.c:7\n" in text


def test_a_failed_rule_blames_only_what_grew(save):
    paths = save(build()), save(build(shift=4, cache=2 * MIB + 1000, index=0))
    rules = "--fail-on", "peak>=1MiB", "--fail-on", "count>0"
    text = memtrack("diff", *paths, *rules, status=1).stdout
    assert "FAILED peak>=1MiB" in text and "Passed count>0" in text
    assert re.search(r"\+2.00 MiB .*\n +grow_cache +app.c:34\n", text)
    assert "build_index" not in text

    result = diff_json(*paths, *rules, status=1)
    assert_has(result["change"], peak_bytes=2 * MIB - 5000, allocations=-1)
    assert [(functions(s)[0], s["change"]["peak_bytes"]) for s in result["stacks"]] == [
        ("grow_cache", 2 * MIB),
        ("build_index", -5000),
    ]
    assert [[functions(s) for s in rule["blamed_stacks"]] for rule in result["rules"]] == [
        [["grow_cache", "main"]],
        [],
    ]
    memtrack("diff", *reversed(paths), "--fail-on", "peak>0")


def test_the_graph_shows_growth_in_red_and_what_has_gone_in_blue(save):
    paths = save(build()), save(build(cache=4000, index=0))
    svg = ElementTree.fromstring(memtrack("diff", *paths, "--format", "svg").stdout)
    fills = {g[0].text: g[1].get("fill") for g in svg.iterfind("{*}g/{*}g")}
    assert re.fullmatch(r"#ff(..)\1", fills["grow_cache (+2.93 KiB: 1000 B to 3.91 KiB)"])
    assert re.fullmatch(r"#(..)\1ff", fills["build_index (-4.88 KiB: 4.88 KiB to 0 B)"])
    assert re.fullmatch(r"#(..)\1\1", fills["load (0: 300 B to 300 B)"])


def test_a_module_narrows_the_gate(save):
    base, head, without = save(build()), save(build(cache=MIB)), save(build(index=0))
    gate = "--module", "libindex", "--fail-on", "peak>0"
    memtrack("diff", base, head, *gate)
    memtrack("diff", without, head, *gate, status=1)
    assert "no module 'libindex'" in refusal("diff", base, without, *gate)
    assert diff_json(base, without, "--module", "libindex")["change"]["peak_bytes"] == -5000


def test_a_gate_never_passes_by_accident(save):
    whole, cut, cpu = save(server()), save(server(), ending=None), save(cpu_profile(a=9))
    for base, head, rule, cause in [
        (whole, whole, "peak>=lots", "no amount"),
        (whole, whole, "peak", "in quotes"),
        (whole, whole, "", "is empty"),
        (whole, whole, "self>=3pp", "no metric 'samples'"),
        (cpu, cpu, "peak>0", "no metric 'peak'"),
        (whole, cpu, "peak>0", "no metric 'peak'"),
        (whole, save(build()), "mapped>0", "--mmap"),
        (whole, save(build()), "rss>0", "no reading of RSS"),
        (cut, whole, "peak>0", "incomplete"),
        (whole, cut, "peak>0", "incomplete"),
        (whole, save(Trace(HEAP | REGIONS)), "peak>0", "none was started"),
        (cpu, save(cpu_profile()), "self>=3pp", "no samples"),
        (cpu, save(cpu_profile(hz=99, a=9)), "samples>5%", "--freq"),
        (whole, "absent", "peak>0", "cannot open absent"),
    ]:
        assert cause in refusal("diff", base, head, "--fail-on", rule)
    assert "The head trace is incomplete" in memtrack("diff", whole, cut).stdout


def test_a_share_that_grew_beyond_noise_fails(save):
    paths = save(cpu_profile(parse=1000, emit=3000)), save(cpu_profile(parse=1500, emit=3500))
    text = memtrack("diff", *paths, "--fail-on", "self>=3pp", status=1).stdout
    assert "FAILED self>=3pp: parse grew from 25.0% to 30.0%." in text
    (rule,) = diff_json(*paths, "--fail-on", "self>=5pp", status=1)["rules"]
    assert [share["function"] for share in rule["blamed_functions"]] == ["parse"]
    memtrack("diff", *paths, "--fail-on", "self>5pp")


def test_sampling_noise_does_not_fail(save):
    dice = random.Random(1)
    names = [f"function_{i}" for i in range(8)]
    paths = [save(cpu_profile(**Counter(dice.choices(names, k=200)))) for _ in range(21)]
    texts = [
        memtrack("diff", base, head, "--fail-on", "self>=3pp").stdout
        for base, head in zip(paths, paths[1:])
    ]
    assert sum("within sampling noise" in text for text in texts) > 10


@pytest.mark.parametrize("command", ["diff", "report"])
def test_users_text_stays_text_in_markdown(save, command):
    if command == "diff":
        markdown = memtrack("diff", save(hostile()), save(hostile(200)), "--format", "markdown")
    else:
        markdown = memtrack("report", save(hostile()), "--markdown")
    page = run("cmark-gfm", "--unsafe", "-e", "table", input=markdown.stdout).stdout
    assert set(re.findall(r"<(\w+)", page)) <= set(
        "h4 p strong details summary b code pre table thead tbody tr th td".split()
    )
    assert f"    {HOSTILE_AS_SHOWN}  {HOSTILE_AS_SHOWN}:1\n" in html.unescape(page)
    assert f"<code>{HOSTILE_AS_SHOWN}</code></td>" in html.unescape(page)


def test_a_stack_rule_catches_a_new_leak_although_the_total_shrank(save):
    head = build(index=0, cache=1010)
    head.alloc(40, "main new_leak")
    paths = save(build()), save(head)
    memtrack("diff", *paths, "--fail-on", "leaked>0")
    text = memtrack("diff", *paths, "--fail-on", " Stack : leaked > 10", status=1).stdout
    assert "1 stack grew" in text and "new_leak" in text and "grow_cache" not in text
    (rule,) = diff_json(*paths, "--fail-on", "stack:leaked>0", status=1)["rules"]
    assert [functions(stack)[0] for stack in rule["blamed_stacks"]] == ["new_leak", "grow_cache"]
    assert "not a stack's metric" in refusal("diff", *paths, "--fail-on", "stack:rss>0")


def threaded(dice, planted=0):
    """A peak of 40 to 50 MiB, of which 20 stacks hold a share that varies."""
    trace = Trace()
    trace.alloc(30 * MIB + planted, "main load")
    overlap = dice.uniform(10, 20) * MIB
    for worker in range(20):
        trace.switch(100, tid=101 + worker)
        trace.alloc(round(overlap / 20 * dice.uniform(0.7, 1.3)), f"work job_{worker}")
    return trace


def sides(base, head):
    further = [("--base", path) for path in base[1:]] + [("--head", path) for path in head[1:]]
    return [base[0], head[0], *(word for pair in further for word in pair)]


def test_five_runs_a_side_tell_a_regression_from_the_spread(save):
    dice = random.Random(1)
    runs = [save(threaded(dice)) for _ in range(60)]
    rules = "--fail-on", "peak>=1MiB", "--fail-on", "stack:peak>0"
    failures = 0
    for _ in range(100):
        chosen = dice.sample(runs, 10)
        command = [MEMTRACK, "diff", *sides(chosen[:5], chosen[5:]), *rules]
        done = subprocess.run(command, capture_output=True)
        assert done.returncode in (0, 1)
        failures += done.returncode
    assert failures <= 1

    worse = [save(threaded(dice, planted=20 * MIB)) for _ in range(5)]
    result = diff_json(*sides(runs[:5], worse), *rules, status=1)
    for rule in result["rules"]:
        assert [functions(stack)[0] for stack in rule["blamed_stacks"]] == ["load"]
    assert result["head"]["runs"] == 5
    assert (
        result["change"]["peak_bytes"]
        == result["head"]["peak_bytes"] - result["base"]["peak_bytes"]
    )


def test_one_run_a_side_of_a_threaded_program_gets_a_warning(save):
    path, rule = save(threaded(random.Random(1))), ("--fail-on", "peak>=1MiB")
    assert "add runs with --base" in memtrack("diff", path, path, *rule).stdout
    assert "add runs with --base" in memtrack("diff", path, path, *rule, "--format", "json").stderr
    assert "add runs" not in memtrack("diff", path, path, "--base", path, *rule).stdout
    assert "add runs" not in memtrack("diff", save(build()), save(build()), *rule).stdout


@pytest.mark.parametrize("flags", [[], ["--top", 0, "--depth", 0]])
def test_markdown_always_fits_in_a_comment(save, flags):
    head = Trace()
    for number in range(300):
        head.alloc(8000, [f"{'long_' * 40}{number}_{depth}" for depth in range(30)])
    rules = [f"--fail-on={name}>0" for name in ("peak", "leaked", "allocated", "count", "live")]
    paths = save(build()), save(head)
    markdown = memtrack("diff", *paths, *rules, *flags, "--format=markdown", status=1).stdout
    assert len(markdown) <= 65536 and markdown.count("**FAILED**") == 5
    assert markdown.count("<details>") == markdown.count("</details>") > 3
    assert "The rest is left out" in markdown
    assert len(memtrack("report", paths[1], "--markdown", *flags).stdout) <= 65536


def test_the_outputs_name_chooses_the_format(save, tmp_path):
    path = save(build())
    for name, start in ("d.svg", "<?xml"), ("d.json", "{"), ("d.md", "####"), ("d.txt", "Heap"):
        memtrack("diff", path, path, "-o", tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)
    memtrack("report", path, "-o", tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["allocations"] == 3
    assert "use `memtrack export" in refusal("report", path, "-o", tmp_path / "r.html")
