"""Rules on each region, and budgets, on traces whose events are stated here."""

import json

import pytest
from support import HOSTILE, MIB, assert_has, memtrack, refusal, report, server
from tracefile import HEAP, REGIONS, STACKS, Trace


def suite(threaded=(), **peaks):
    """Each test holds its peak in two blocks, beside a block that an earlier one keeps."""
    trace = Trace(HEAP | STACKS | REGIONS)
    for name, peak in peaks.items():
        trace.start(name)
        first = trace.alloc(peak // 2, ["main", f"{name}:7"])
        trace.switch(100, 101 if name in threaded else 100)
        trace.free(trace.alloc(peak // 2, ["main", f"{name}:7"]))
        trace.switch(100)
        trace.free(first)
        trace.alloc(10, "main keep:9")
        trace.stop(name)
    return trace


def diff_json(*arguments, **options):
    return json.loads(memtrack("diff", "--format", "json", *arguments, **options).stdout)


def test_a_doubled_region_fails_though_another_owns_the_peak(save):
    paths = save(suite(big=40 * MIB, small=2 * MIB)), save(suite(big=40 * MIB, small=4 * MIB))
    memtrack("diff", *paths, "--fail-on", "peak>=1MiB", "--fail-on", "stack:peak>=1MiB")
    memtrack("diff", *paths, "--fail-on", "region:peak>2MiB")
    text = memtrack("diff", *paths, "--fail-on", " Region : peak >= 100%", status=1).stdout
    assert "1 region grew that much: small" in text
    assert "from 2.00 MiB to 4.00 MiB\n    small  app.c:7\n" in text and "big" not in text
    (rule,) = diff_json(*paths, "--fail-on", "region:peak>=2MiB", status=1)["rules"]
    (region,) = rule["blamed_regions"]
    assert (region["name"], region["change"]["peak_bytes"]) == ("small", 2 * MIB)


def test_diff_lists_the_regions_that_changed_came_and_went(save):
    paths = save(suite(same=100, shrunk=600, old=8)), save(suite(same=100, shrunk=200, new=MIB))
    text = memtrack("diff", *paths, "--fail-on", "region:peak>0").stdout
    assert "Only the head has 1 region, which is not compared: new." in text
    assert "600 B 200 B -400 B -66.7% shrunk" in " ".join(text.split())
    changes = diff_json(*paths)
    assert [region["name"] for region in changes["regions"]] == ["shrunk"]
    assert_has(changes, new_regions=["new"], removed_regions=["old"])


def test_several_runs_judge_each_region_against_its_own_spread(save):
    def runs(flag, steady, *noisy):
        return [f"{flag}={save(suite(steady=steady, noisy=size * MIB))}" for size in noisy]

    base, head = runs("--base", MIB, 2, 30, 9), runs("--head", 3 * MIB, 28, 4, 20)
    words = [base[0].split("=", 1)[1], head[0].split("=", 1)[1], *base[1:], *head[1:]]
    (rule,) = diff_json(*words, "--fail-on", "region:peak>=1MiB", status=1)["rules"]
    assert [region["name"] for region in rule["blamed_regions"]] == ["steady"]


@pytest.mark.parametrize("grown, status", [("pool", 0), ("plain", 1)])
def test_only_a_threaded_region_is_spared(save, grown, status):
    sizes = dict(pool=100, plain=100)
    paths = save(suite(["pool"], **sizes)), save(suite(["pool"], **{**sizes, grown: MIB}))
    memtrack("diff", *paths, "--fail-on", "region:peak>1K", status=1)
    memtrack("diff", *paths, "--fail-on", "region:peak>1K", "--spare-threads", status=status)


@pytest.mark.parametrize(
    "rule, status",
    [
        ("peak>8000", 0),
        ("peak>=8000", 1),
        ("leaked>1kB", 1),
        ("count>8", 0),
        ("rss>4MiB", 1),
        ("stack:leaked>1000", 0),
        ("stack:leaked>999", 1),
    ],
)
def test_a_budget_tests_the_traces_own_figure(save, rule, status):
    path = save(server())
    text = memtrack("report", path, "--fail-on", rule, status=status).stdout
    assert ("FAILED" in text) == bool(status)
    assert report(path, "--fail-on", rule, status=status)["failed"] == bool(status)
    assert "rules" not in report(path)


def test_a_budget_for_each_region_names_those_over_it(save):
    path = save(suite(big=40 * MIB, small=2 * MIB, middle=8 * MIB))
    text = memtrack("report", path, "--fail-on", "region:peak>4MiB", status=1).stdout
    assert text.startswith("FAILED region:peak>4MiB: 2 regions reached that: big, middle.")
    assert "middle  app.c:7" in text and "small" not in text
    assert "small" in memtrack("report", path, "--full", "--fail-on", "peak>1", status=1).stdout
    memtrack("report", path, "--region", "small", "--fail-on", "region:peak>4MiB")
    memtrack("report", path, "--fail-on", "region:leaked>10")


def test_rules_that_cannot_be_judged_are_refused(save):
    plain, regions, others = save(server()), save(suite(a=2)), save(suite(b=2))
    assert "needs a baseline" in refusal("report", plain, "--fail-on", "peak>5%")
    assert "has no regions" in refusal("report", plain, "--fail-on", "region:peak>0")
    assert "no figure for rss" in refusal("report", regions, "--fail-on", "region:rss>0")
    assert "unknown word" in refusal("report", regions, "--fail-on", "test:peak>0")
    assert "in common" in refusal("diff", regions, others, "--fail-on", "region:peak>0")
    cut = save(server(), ending=None)
    assert "cannot be judged" in memtrack("report", cut, "--fail-on", "peak>1G", status=2).stderr


@pytest.mark.parametrize("in_child", [False, True])
def test_a_run_that_crashed_cannot_be_judged(save, in_child):
    def ending(signal):
        trace = suite(one=2)
        if in_child:
            trace.fork(200)
        trace.start("two")
        trace.exit(128 + signal, signal)
        return save(trace)

    whole, rule = save(suite(one=2, two=2)), ["--fail-on", "region:peak>1K"]
    assert "killed by signal 6" in refusal("diff", whole, ending(6), *rule)
    assert "killed by signal 9" in memtrack("report", ending(9), *rule, status=2).stderr
    for base, head in (whole, ending(15)), (ending(6), whole), (ending(9), ending(9)):
        memtrack("diff", base, head, *rule)


def test_a_run_without_a_region_does_not_count_as_zero_for_it(save):
    base, head, short = save(suite(a=2, b=2)), save(suite(a=2, b=8 * MIB)), save(suite(a=2))
    runs = ["--base", base, "--head", short]
    memtrack("diff", base, head, *runs, "--fail-on", "region:peak>1M", status=1)


def test_a_rule_on_stacks_says_when_it_lacks_their_names(save):
    stripped = Trace()
    stripped.alloc(1, [stripped.location("/bin/app", (None, None, 0))])
    for path, warns in (save(stripped), True), (save(server()), False):
        text = memtrack("diff", path, path, "--fail-on", "stack:leaked>0").stdout
        assert ("cannot tell the program's unnamed functions apart" in text) == warns


def test_a_regions_name_stays_text(save):
    paths = [save(suite(**{HOSTILE.replace(":", ""): size})) for size in (2, 200)]
    text = memtrack("diff", *paths, "--fail-on", "region:peak>0", status=1).stdout
    assert "\033" not in text and "\\x1b" in text
