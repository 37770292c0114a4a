"""Names that a trace lacks: the report says so, and they can be added when it is read."""

import os
from types import SimpleNamespace

import pytest
from support import folded, memtrack, refusal, report, run
from tracefile import Trace

SOURCE = """#include <stdlib.h>
void *volatile sink;
static inline __attribute__((always_inline)) void fill(void) { sink = malloc(9999); }
__attribute__((noinline)) static void load(void) { fill(); sink = 0; }
int main(void) { load(); }
"""


def build(folder, name, *flags):
    (folder / "server.c").write_text(SOURCE)
    run("cc", *flags, "server.c", "-o", name, cwd=folder)
    return folder / name


def build_id(path):
    return run("readelf", "-n", path).stdout.split("Build ID: ")[1].split()[0]


def record(program):
    """The program is gone afterwards, as on another machine."""
    memtrack("record", "-o", f"{program}.trace", "--", program)
    program.unlink()
    return f"{program}.trace"


@pytest.fixture(scope="module")
def stripped(tmp_path_factory, recorder):
    folder = tmp_path_factory.mktemp("names")
    whole = build(folder, "whole", "-g")
    run("strip", whole, "-o", folder / "server")
    return SimpleNamespace(whole=whole, id=build_id(whole), trace=record(folder / "server"))


def test_the_opening_names_the_file_its_build_id_and_the_fix(stripped):
    first, *_, last = memtrack("report", stripped.trace).stdout.split("\n\n")[0].splitlines()
    assert "at server+0x" in first
    assert f"Names are missing for {stripped.whole.parent}/server (build id {stripped.id})" in last
    assert "--debug-dir" in last and "--debuginfod" in last
    assert stripped.id in memtrack("export", stripped.trace, "--format", "html").stdout


def test_a_program_without_lines_is_told_apart(tmp_path, recorder):
    text = memtrack("report", record(build(tmp_path, "plain"))).stdout
    assert "at load (plain)" in text and "Source lines are missing for" in text and "-g" in text


@pytest.mark.parametrize("place", [".build-id/{:.2}/{}.debug", "server.debug", "v2/bin/other"])
def test_a_debug_file_is_found_by_its_build_id(stripped, tmp_path, place):
    target = tmp_path / place.format(stripped.id, stripped.id[2:])
    target.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", stripped.whole, target)
    os.mkfifo(tmp_path / "pipe")
    text = memtrack("report", stripped.trace, "--debug-dir", tmp_path).stdout
    assert "server.c:3 (fill)" in text.splitlines()[0] and "missing" not in text


def test_each_folder_is_searched_through_its_links(stripped, tmp_path):
    for name in "first", "second":
        (tmp_path / name).mkdir()
    (tmp_path / "first/link").symlink_to(stripped.whole.parent)
    (tmp_path / "first/loop").symlink_to(".")
    flags = "--debug-dir", tmp_path / "first", "--debug-dir", tmp_path / "second"
    assert folded(stripped.trace, "--fold", *flags) == {"main;load;fill": 9999}


def test_every_reader_takes_the_names(stripped):
    flags, trace = ("--debug-dir", stripped.whole), stripped.trace
    assert folded(trace, "--fold", *flags) == {"main;load;fill": 9999}
    assert report(trace, "--function", "load", *flags)["peak_bytes"] == 9999
    assert "fill" in memtrack("top", trace, "--count", 1, *flags).stdout
    assert '"fill"' in memtrack("export", trace, "--format", "jsonl", *flags).stdout


def test_a_diff_names_both_sides(stripped, save):
    paths = save(Trace()), stripped.trace
    assert stripped.id in memtrack("diff", *paths).stdout
    assert stripped.id in memtrack("diff", stripped.trace, stripped.trace).stdout
    assert "server.c:3" in memtrack("diff", *paths, "--debug-dir", stripped.whole).stdout


def test_another_build_gives_no_names(stripped, tmp_path):
    build(tmp_path, "server", "-g", "-O1")
    done = memtrack("report", stripped.trace, "--debug-dir", tmp_path)
    assert "server.c" not in done.stdout and "No debug file" in done.stdout
    assert f"{tmp_path}/server is of another build" in done.stderr
    assert "cannot read --debug-dir" in refusal("report", stripped.trace, "--debug-dir", "/absent")


def test_without_a_build_id_the_name_decides_with_a_warning(tmp_path, recorder):
    (tmp_path / "debug").mkdir()
    whole = build(tmp_path / "debug", "server", "-g", "-Wl,--build-id=none")
    run("strip", whole, "-o", tmp_path / "server")
    done = memtrack("report", record(tmp_path / "server"), "--debug-dir", whole.parent)
    assert "server.c:3" in done.stdout and "chosen by name" in done.stderr


def test_a_trace_of_another_architecture_gets_its_names(tmp_path, save):
    flags = "-g -static -nostdlib -e main -Wl,-Ttext=0x1000,--build-id,--defsym=malloc=main"
    whole = build(tmp_path, "whole", *flags.split())
    image = bytearray(whole.read_bytes())
    image[18] ^= 62 ^ 183  # e_machine: x86-64 for arm64, or the other way round
    whole.write_bytes(image)
    trace = Trace()  # whose first location is at 0x1001
    trace.alloc(8, [trace.location("/srv/server", (None, None, 0), build_id=build_id(whole))])
    assert folded(save(trace), "--debug-dir", tmp_path) == {"load": 8}
