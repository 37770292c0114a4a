"""Names that exist are found, wherever a toolchain or a runtime has put them."""

import functools
import os
import shutil
from glob import glob
from pathlib import Path

import pytest
from profiling import NOBODY, needs_root, program, public_folder, recorder_words, shared_folder
from recording import both_engines, installed, record_command
from support import events, functions, memtrack, run

SOURCES = Path(__file__).parent / "programs/names"
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
CLANG = shutil.which("clang-19") or "clang"
LLVM_DWP = shutil.which("llvm-dwp-14") or "llvm-dwp"


def blocks(trace, *sizes):
    return [event for event in events(trace) if event.get("size") in (sizes or [7001])]


def record(folder, *command, engine="preload", flags=()):
    run(*record_command(engine, folder / "trace", *flags, "--", *command), cwd=folder)
    return folder / "trace"


def build_two_units(folder, *flags, compiler="gcc"):
    (folder / "main.c").write_text("int main(void) { return 0; }\n")
    for name, size in (("first", 7001), ("second", 7002)):
        defines = f"-DNAME={name}", f"-DSIZE={size}"
        options = "-O2", "-g", *flags, *defines, "-o", f"{name}.o"
        run(compiler, *options, "-c", SOURCES / "take.c", cwd=folder)
    run(compiler, "first.o", "second.o", "main.c", "-o", "app", cwd=folder)


def assert_inlined_frames(trace):
    lines = (SOURCES / "take.c").read_text().splitlines()
    expected = [("inner", "malloc("), ("take", "inner(rounds)"), ("start", "take(!")]
    found = blocks(trace, 7001, 7002)
    assert len(found) == 2
    for block in found:
        for frame, (function, code) in zip(block["stack"], expected):
            assert frame["function"] == function and frame["file"].endswith("take.c")
            assert code in lines[frame["line"] - 1]


def test_mini_debug_info(tmp_path):
    build_two_units(tmp_path)
    script = """objcopy --only-keep-debug app mini && objcopy -S -K take -K start mini && xz mini &&
        strip app && objcopy --add-section .gnu_debugdata=mini.xz app"""
    run("sh", "-c", script, cwd=tmp_path)
    (block,) = blocks(record(tmp_path, "./app"))
    assert functions(block)[:2] == ["take", "start"]


@pytest.mark.parametrize(
    "compiler, flags, packer",
    [
        ("gcc", ["-gdwarf-4"], "dwp"),
        (CLANG, ["-gdwarf-4"], LLVM_DWP),
        (CLANG, ["-gdwarf-5"], LLVM_DWP),
        (CLANG, ["-gdwarf-5", "-ffunction-sections"], LLVM_DWP),
    ],
    ids=["gcc-4", "clang-4", "clang-5", "clang-5-ranges"],
)
def test_dwarf_package(tmp_path, compiler, flags, packer):
    build_two_units(tmp_path, "-gsplit-dwarf", *flags, compiler=compiler)
    run("sh", "-c", f"{packer} first.dwo second.dwo -o app.dwp && rm *.dwo", cwd=tmp_path)
    assert_inlined_frames(record(tmp_path, "./app"))
    run("sh", "-c", "objcopy --compress-debug-sections app", cwd=tmp_path)
    assert_inlined_frames(record(tmp_path, "./app"))


def test_a_damaged_package_costs_only_inlined_frames(tmp_path):
    build_two_units(tmp_path, "-gsplit-dwarf", "-gdwarf-4")
    (tmp_path / "junk").write_bytes(b"\2\0\0\0\5\0\0\0\2\0\0\0\4\0\0\0" + b"\xff" * 200)
    script = """dwp first.dwo second.dwo -o app.dwp && rm *.dwo &&
        objcopy --update-section .debug_cu_index=junk app.dwp"""
    run("sh", "-c", script, cwd=tmp_path)
    (block,) = blocks(record(tmp_path, "./app"))
    assert functions(block)[:2] == ["take", "start"]


@pytest.mark.parametrize(
    "script, flags",
    [
        ("dwz -r -m common app twin && objcopy --compress-debug-sections app", []),
        ("dwz -5 -r -m common app twin", []),
        (
            "mkdir -p debug/.dwz && dwz -m debug/.dwz/both -M /usr/lib/debug/.dwz/both app twin",
            ["--debug-dir", "debug"],
        ),
    ],
    ids=["relative-and-compressed", "dwarf-5", "unpacked-package"],
)
def test_dwarf_shared_by_dwz(tmp_path, script, flags):
    build_two_units(tmp_path)
    run("sh", "-c", f"cp app twin && {script}", cwd=tmp_path)
    assert_inlined_frames(record(tmp_path, "./app", flags=flags))


@functools.cache
def host_and_plugin():
    host, plugin = (Path(shared_folder().name, name) for name in ("host", "plugin.so"))
    run("cc", "-O2", "-g", "-D_GNU_SOURCE", SOURCES / "host.c", "-o", host, "-ldl")
    run("cc", "-O2", "-g", "-shared", "-fPIC", SOURCES / "plugin.c", "-o", plugin)
    return host, plugin


# Root can open any mapped file, so these record as another user.
@needs_root
@pytest.mark.parametrize("mode", ["open", "undumpable"])
def test_a_plugin_that_cannot_be_opened_by_name(mode):
    host, plugin = host_and_plugin()
    with public_folder() as folder:
        options = "--engine", "preload", "-o", folder / "trace"
        run(installed(), "record", *options, "--", host, mode, plugin, **AS_NOBODY)
        (block,) = blocks(folder / "trace")
    assert functions(block)[:3] == ["hidden", "exported", "main"] and not block.get("truncated")


@functools.cache
def go_program(*flags):
    path = Path(shared_folder().name, "cgo" + "".join(flags))
    settings = {"GOCACHE": f"{shared_folder().name}/go", "GO111MODULE": "off", "CGO_ENABLED": "1"}
    run("go", "build", *flags, "-o", path, SOURCES / "cgo.go", env=os.environ | settings)
    return path


@both_engines
@pytest.mark.parametrize("flags", [(), ("-ldflags=-s",)], ids=["plain", "stripped"])
def test_go_callers_above_cgo(tmp_path, engine, flags):
    found = blocks(record(tmp_path, go_program(*flags), engine=engine))
    assert len(found) == 2
    for block, caller in zip(found, ["main.main", "main.main.func1"]):
        names = [name for name in functions(block) if name and name.startswith("main.")]
        assert names[-4:] == ["main.descend"] * 3 + [caller]
        assert functions(block)[-1].startswith("runtime.goexit") and not block.get("truncated")


@both_engines
def test_a_boost_fiber_is_whole(tmp_path, engine):
    library = glob("/usr/lib/*/libboost_context.so.*")[0]
    run("cc", "-O2", "-g", SOURCES / "boost_fiber.c", library, "-o", tmp_path / "app")
    (block,) = blocks(record(tmp_path, "./app", engine=engine))
    assert functions(block) == ["body", "make_fcontext"] and not block.get("truncated")


@pytest.mark.parametrize("recorder", ["preload", "cpu"])
@pytest.mark.parametrize("mode, names", [("late", {"named_at_exit"}), ("stale", set())])
def test_a_perf_map_counts_if_the_process_wrote_it(tmp_path, recorder, mode, names):
    command = (*recorder_words(recorder), "-o", tmp_path / "trace", program("generator"), mode)
    Path(f"/tmp/perf-{int(memtrack(*command).stdout)}.map").unlink()
    stacks = (event.get("stack", []) for event in events(tmp_path / "trace"))
    frames = [frame for stack in stacks for frame in stack if frame.get("kind") == "jit"]
    assert frames and {frame["function"] for frame in frames} - {None} == names
