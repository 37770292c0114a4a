"""Readable stacks: folding, --hide, short names, lines, and suppressions by what people see."""

import os
import re
import shlex
import subprocess

import pytest
from support import REPO, cpu_profile, events, folded, functions, memtrack, refusal, report, run
from tracefile import HEAP, INTERPRETED, PYTHON, STACKS, Trace

PROGRAMS = REPO / "tests/cli/programs"


def trace_of(*names, module="/bin/app", file=None):
    trace = Trace()
    trace.alloc(8, [trace.location(module, (name, file, 0)) for name in names])
    return trace


@pytest.mark.parametrize(
    "name, shown",
    [
        ("std::vector<int, std::allocator<int> >::push_back", None),
        ("__gnu_cxx::new_allocator<char>::allocate", None),
        ("alloc::raw_vec::finish_grow", None),
        ("<alloc::vec::Vec<T,A> as core::clone::Clone>::clone", None),
        ("<T as alloc::string::ToString>::to_string", None),
        ("<&mut W as core::fmt::Write>::write_str", None),
        ("<u8 as <[_]>::to_vec_in::ConvertVec>::to_vec::<alloc::alloc::Global>", None),
        ("<u8 as <app::Tree>::walk::Visit>::visit", "same"),
        ("<app::Tree as core::clone::Clone>::clone", "same"),
        ("<alloc::vec::Vec<T> as app::Grow>::grow", "same"),
        ("stdlib::load", "same"),
        ("strdup", "same"),
        ("<module>", "same"),
        ("Box<int>::fill", "same"),
        ("Map<std::basic_string<char>, long>::operator<<", "Map<…>::operator<<"),
        ("app::operator< <std::pair<int, long> >", "app::operator< <…>"),
        (
            "<app::Map<fn(u8) -> u8, app::Key> as app::Load>::load",
            "<app::Map<…> as app::Load>::load",
        ),
        ("broken<template<arguments, that never end", "same"),
    ],
)
def test_standard_frames_fold_and_long_arguments_shorten(save, name, shown):
    path = save(trace_of("_start", "__libc_start_main", "main", name))
    expected = "main" if shown is None else f"main;{name if shown == 'same' else shown}"
    assert folded(path, "--fold") == {expected: 8}
    assert folded(path) == {f"_start;__libc_start_main;main;{name}": 8}


def test_inlined_frames_fold_by_their_header_and_cut_stacks_stay_marked(save):
    trace = Trace()
    frames = ("allocate", "/usr/include/c++/12/bits/alloc.h", 1), ("fill", "app.c", 9)
    trace.alloc(1, ["...", trace.location("/bin/app", *frames)])
    trace.alloc(2, [trace.location("/lib/libstdc++.so.6", (None, None, 0))])
    path = save(trace)
    assert folded(path, "--fold") == {"[truncated];fill": 1, "[libstdc++.so.6]": 2}
    assert functions(events(path, "--fold")[1]) == ["fill"]
    assert functions(events(path)[1]) == functions(report(path)["sites"][1]) == ["allocate", "fill"]
    assert "allocate  " not in memtrack("report", path).stdout
    assert "allocate  " in memtrack("report", path, "--no-fold").stdout
    assert report(path, "--fold", "--function", "allocate")["allocations"] == 1


def test_rusts_sources_fold_by_a_relative_path_too(save):
    trace = Trace()
    frames = ("to_vec", "library/alloc/src/slice.rs", 1), ("copy", "mylibrary/alloc/src/a.rs", 9)
    trace.alloc(1, [trace.location("/bin/app", *frames)])
    assert folded(save(trace), "--fold") == {"copy": 1}


def test_a_wrapper_is_suggested_and_can_be_hidden(save):
    trace = Trace()
    trace.alloc(700, "main:1 parse:10 xmalloc:90")
    trace.alloc(200, "main:2 render:20 xstrdup:95 xmalloc:90")
    trace.alloc(100, "main:2 render:21")
    path = save(trace)
    text = memtrack("report", path, "--full").stdout
    hint = shlex.split(re.search(r"add (--hide \S+)", text)[1])
    assert folded(path, *hint, "--hide", "dup") == {"main;parse": 700, "main;render": 300}
    text = memtrack("report", path, "--full", "--hide", "^x").stdout
    assert re.search(r"Top lines.*\n.*\n +700 B +70.0% +app.c:10 +parse\n +200 B .*app.c:20", text)
    assert "--hide" not in text
    assert "not a regular expression" in refusal("report", path, "--hide", "operator(")
    assert "choose one" in refusal("report", path, "--fold", "--no-fold")


def test_a_rule_on_shares_sees_every_function_in_every_format(save):
    def sorting(samples):
        trace = cpu_profile(idle=1000)
        trace.samples(2000 - samples, "main work")
        trace.samples(samples, ["main", "work", trace.location("/bin/app", ("std::sort", None, 0))])
        return save(trace)

    for name in "text", "json":
        gate = "--format", name, "--fail-on", "self>=3pp"
        assert "std::sort" in memtrack("diff", sorting(100), sorting(900), *gate, status=1).stdout


def test_start_up_code_folds_without_its_names(save):
    trace = Trace()
    unnamed = trace.location("/lib/libc.so.6", (None, None, 0))
    trace.alloc(8, ["_start", unnamed, "main", unnamed, "compare"])
    assert folded(save(trace), "--fold") == {"main;[libc.so.6];compare": 8}


@pytest.mark.parametrize("flags", [HEAP | STACKS, HEAP | STACKS | PYTHON])
def test_pythons_own_frames_fold_once_its_lines_are_recorded(save, flags):
    trace = Trace(flags)
    line = trace.location("[python]", ("load", "app.py", 3), kind=INTERPRETED)
    trace.alloc(8, ["/usr/bin/python3.11!Py_RunMain", line, "/usr/bin/python3.11!list_resize"])
    path = save(trace)
    assert ("--python" in memtrack("report", path).stdout) == (not flags & PYTHON)
    assert (folded(path, "--fold") == {"load": 8}) == bool(flags & PYTHON)


@pytest.mark.parametrize(
    "compiler, source, function",
    [
        ("c++ -O2 -g -pthread", "index.cc", "app::Index<…>::add"),
        ("rustc -O -g", "index.rs", "index::add"),
    ],
)
def test_the_first_screen_names_the_users_line(tmp_path, recorder, compiler, source, function):
    run(*compiler.split(), PROGRAMS / source, "-o", tmp_path / "index")
    memtrack("record", "-o", tmp_path / "trace", "--", tmp_path / "index")
    line = (PROGRAMS / source).read_text().split("HOLDS MOST")[0].count("\n") + 1
    screen = memtrack("report", tmp_path / "trace").stdout.splitlines()[:24]
    frames = [each.strip() for each in screen if re.match(r"    \S.*:\d+", each)]
    assert frames[0].startswith(f"{function}  ") and frames[0].endswith(f"/{source}:{line}")


LEAKY = """
#include <cstdlib>
void *volatile sink;
namespace app {
struct Cache {
    void fill(int size) { sink = malloc(size); }
    void fill(const char *) { sink = calloc(1, 20); }
};
template <typename T> void make() { sink = new T; }
}
int main() { app::Cache().fill(100); app::Cache().fill(""); app::make<long>(); sink = 0; }
"""


PATTERNS = """app::Cache::fill(int)|fill(char const*)|^app::Cache::fill(*)$|app::Cache::fill
fill(long)|calloc|malloc|operator new|operator new(unsigned long)|make<long>|void app::make<long>()
leaky.cc|^main$|app::*::fill(i|Fill"""


def test_suppressions_hide_what_leak_sanitizer_hides(tmp_path, recorder):
    source, known, trace = tmp_path / "leaky.cc", tmp_path / "known", tmp_path / "trace"
    source.write_text(LEAKY)
    run("c++", "-g", source, "-o", tmp_path / "plain")
    run("c++", "-g", "-fsanitize=leak", source, "-o", tmp_path / "checked")
    memtrack("record", "-o", trace, "--", tmp_path / "plain")
    # A stale pointer on the stack would hide a leak from LeakSanitizer.
    options = f"suppressions={known}:fast_unwind_on_malloc=0:use_stacks=0:use_registers=0"
    ours, theirs = {}, {}
    for pattern in re.split(r"[|\n]", PATTERNS):
        known.write_text(f"leak:{pattern}\n")
        environment = {**os.environ, "LSAN_OPTIONS": options}
        text = subprocess.run(tmp_path / "checked", env=environment, capture_output=True).stderr
        theirs[pattern] = sum(map(int, re.findall(rb"Direct leak of (\d+)", text)))
        ours[pattern] = report(trace, "--function", "app::", "--suppressions", known)[
            "leaked_bytes"
        ]
    assert ours == theirs and theirs["Fill"] == 128
