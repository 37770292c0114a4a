"""The python suite: `record --python` on the interpreter that $PYTHON names. See ./run.

It needs only the standard library of Python 3.9, so that it also runs in the matrix's containers.
"""

import functools
import json
import os
import shlex
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from expectations import HEADER, Script, block_of

MEMTRACK = os.environ.get("MEMTRACK", "memtrack")
# The words that start a program which needs another release's libraries.
LAUNCHER = shlex.split(os.environ.get("LAUNCHER", ""))
PYTHON = [*LAUNCHER, os.environ.get("PYTHON", "python3")]
PROGRAMS = Path(__file__).resolve().parent / "programs"
SCRATCH = tempfile.TemporaryDirectory()
MIB = 1 << 20
# Under sudo, the recorded program could not otherwise enter the scratch folder.
os.environ.pop("SUDO_UID", None)


def run(*command, status=0, **variables):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        env={**os.environ, **variables},
    )
    assert done.returncode == status, f"status {done.returncode}: {done.stderr}"
    return done


def new_path():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name), "file")


@functools.lru_cache(None)
def compiled(source, output, *flags):
    path = Path(SCRATCH.name, output)
    options = ("-O2", "-g", "-fno-builtin", "-fno-optimize-sibling-calls", "-pthread")
    run("cc", *options, PROGRAMS / source, "-o", path, *flags)
    return path


def native():
    return compiled("native.c", "native.so", "-shared", "-fPIC")


def ask(expression):
    return run(*PYTHON, "-c", f"import sys, sysconfig; print({expression})").stdout.strip()


class Recording:
    def __init__(self, trace, output="", said=""):
        self.trace, self.output, self.said = trace, output, said

    def text(self, *flags):
        return run(MEMTRACK, "report", self.trace, *flags).stdout

    def report(self, *flags):
        return json.loads(self.text("--json", "--top", "0", "--metric", "allocated", *flags))

    def large_blocks(self, *flags):
        command = (MEMTRACK, "export", self.trace, "--format", "jsonl", "--min-size", "1000000")
        events = map(json.loads, run(*command, *flags).stdout.splitlines())
        return [event for event in events if event["type"] in ("alloc", "realloc")]


def record_command(flags, *command, **variables):
    trace = new_path()
    done = run(MEMTRACK, "record", *flags.split(), "-o", trace, "--", *command, **variables)
    return Recording(trace, done.stdout, done.stderr)


@functools.lru_cache(None)
def record(flags, name, *arguments, **variables):
    return record_command(flags, *PYTHON, PROGRAMS / name, *arguments, **variables)


def python_frames(block):
    frames = (frame for frame in block["stack"] if frame.get("kind") == "interpreted")
    return [(frame["function"], frame["line"]) for frame in frames]


class Case(unittest.TestCase):
    maxDiff = None

    def lacks(self, what):
        """./run fetches everything for Debian's interpreters, so those may skip nothing."""
        (self.fail if "LIBPYTHON" in os.environ else self.skipTest)(f"this Python has no {what}")

    def assert_stacks(self, name, recording):
        """Returns the expected blocks."""
        script, blocks = Script(name), recording.large_blocks()
        expected = script.expected_stacks()
        found = {size: block_of(blocks, size) for size in expected}
        stacks = {size: script.own_frames(block["stack"]) for size, block in found.items()}
        self.assertEqual(stacks, expected)
        return list(found.values())


class Stacks(Case):
    def test_each_way_of_calling(self):
        for flags in ("--python", "--python --sample 32K"):
            with self.subTest(flags):
                recording = record(flags, "calls.py", native())
                for block in self.assert_stacks("calls.py", recording):
                    self.assertFalse(block.get("truncated"))
                    self.assertNotIn("kind", block["stack"][-1])
                self.assertEqual(recording.said, "")

    def test_the_interpreters_frames_are_folded(self):
        recording = record("--python", "calls.py", native())
        stack = block_of(recording.large_blocks("--fold"), 1_010_000)["stack"]
        self.assertEqual([frame["function"] for frame in stack], ["leaf", "branch", "<module>"])
        self.assertIn("[Python itself]", recording.text("--top", "0"))

    def test_a_line_is_charged_for_the_c_that_it_calls(self):
        recording, line = record("--python", "calls.py", native()), Script("calls.py").line("gil")
        self.assertRegex(recording.text("--full"), rf"Top lines.*\n.*\n.* calls\.py:{line} ")
        top = run(MEMTRACK, "top", recording.trace).stdout
        self.assertRegex(top, r"function\n.* without_the_gil  calls\.py\n")

    def test_code_objects_whose_addresses_are_used_again(self):
        recording = record("--python", "generated.py")
        self.assertGreater(int(recording.output), 0, "no address was used again")
        blocks = recording.large_blocks()
        for number in range(200):
            stack = block_of(blocks, 1_000_000 + number * 100)["stack"]
            frame = next(frame for frame in stack if frame.get("kind") == "interpreted")
            self.assertEqual(
                (frame["function"], frame["file"], frame["line"]),
                (f"made_{number // 4:03}", f"<text {number // 2:03}>", 2 + number % 2),
            )

    def test_a_second_interpreter_has_its_own_lines(self):
        recording = record("--python", "interpreters.py", native())
        self.assert_stacks("interpreters.py", recording)
        for size in (1_000_000, 2_000_000):
            frames = python_frames(block_of(recording.large_blocks(), size))
            self.assertEqual(frames[:2], [("inner", 2), ("<module>", 3)])
            if ask("sys.version_info < (3, 12)") == "True":
                without_the_gil = block_of(recording.large_blocks(), size + 500_000)
                self.assertEqual(python_frames(without_the_gil)[0], ("<module>", 2))

    def test_a_constructor_has_one_frame(self):
        # Only a call that has become hot gets the frame that Python hides.
        code = (
            "class A:\n def __init__(self, n): self.b = bytearray(n)\n"
            "for n in [1] * 100 + [1_000_000]: A(n)"
        )
        block = block_of(record_command("--python", *PYTHON, "-c", code).large_blocks(), 1_000_000)
        self.assertEqual([line for _, line in python_frames(block)], [2, 3])

    def test_code_from_the_jit_has_no_wrong_line(self):
        script = Script("compiled.py")
        has_jit = ask("hasattr(sys, '_jit') and sys._jit.is_available()") == "True"
        for value in "01" if has_jit else "0":
            recording = record("--python-objects", "compiled.py", PYTHON_JIT=value)
            report = recording.report("--min-size", "133", "--max-size", "133")
            stacks = {tuple(script.own_frames(site["stack"])) for site in report["sites"]}
            lines = [script.line("small"), 0] if value == "1" else [script.line("small")]
            self.assertEqual(
                {stack for stack in stacks if len(stack) > 1},
                {(f"make_objects:{line}", script.frame(script.line("call"))) for line in lines},
            )
            self.assertEqual("JIT" in recording.said, value == "1")
            self.assertEqual(report["processes"][0]["partly_seen"], value == "1")

    def test_a_damaged_frame_costs_only_names(self):
        self.assert_stacks("damaged.py", record("--python", "damaged.py", native()))

    def test_a_deep_stack_is_cut_and_marked(self):
        code = "def f(n): return f(n - 1) if n else bytearray(1_000_000)\nf(900)"
        recording = record_command("--python --max-frames 64", *PYTHON, "-c", code)
        block = block_of(recording.large_blocks(), 1_000_000)
        self.assertTrue(block["truncated"])
        self.assertIn("f", [frame["function"] for frame in block["stack"]])


class Pool(Case):
    def test_each_object_is_counted_once(self):
        script = Script("sizes.py")
        allocators = ["pymalloc", "pymalloc_debug", "malloc"]
        if ask("sysconfig.get_config_var('WITH_MIMALLOC')") == "1":
            allocators.append("mimalloc")
        for allocator in allocators:
            with self.subTest(allocator):
                recording = record("--python-objects", "sizes.py", PYTHONMALLOC=allocator)
                # The pool's own tables are larger, and go to whichever line makes them grow.
                report = recording.report("--function", "make_objects", "--max-size", "5100")
                calls = script.by_line(report, "allocations")
                live = script.by_line(report, "leaked_bytes")
                # A block from malloc has passed two debug allocators, which add 24 bytes each.
                extra = 48 if allocator.endswith("debug") else 0
                for name, size in [
                    ("small", 133),
                    ("largest_pooled", 512 + extra),
                    ("smallest_unpooled", 513 + extra),
                    ("large", 5033 + extra),
                    ("freed", 0),
                ]:
                    line = script.line(name)
                    self.assertEqual((calls[line], live[line]), (200, 200 * size), name)

    def test_what_python_frees_as_it_shuts_down_is_not_live_at_exit(self):
        script, recording = Script("ending.py"), record("--python-objects", "ending.py")
        report = recording.report("--function", "make_objects", "--max-size", "433")
        line = script.line("kept")
        self.assertEqual(script.by_line(report, "allocations")[line], 200)
        self.assertEqual(script.by_line(report, "leaked_bytes")[line], 0)

    def test_a_block_that_is_resized_is_counted_once(self):
        script = Script("resized.py")
        report = record("--python-objects", "resized.py").report(
            "--function", "resize_all", "--min-size", "400"
        )
        live = script.by_line(report, "leaked_bytes")
        sizes = {"start": 0, "within": 410, "outwards": 3000, "outside": 4000, "back": 420}
        self.assertEqual({name: live[script.line(name)] for name in sizes}, sizes)

    def test_sampled_objects_keep_their_count_and_size(self):
        script, recording = Script("service.py"), record("--python", "service.py", "40000")
        report = recording.report("--min-size", "433", "--max-size", "433")
        made = script.by_line(report, "allocations")[script.line("entry")]
        self.assertAlmostEqual(made / 40000, 1, delta=0.17)

    def test_an_object_is_not_charged_to_the_line_that_dropped_the_last_one(self):
        script = Script("recycled.py")
        for allocator in "pymalloc", "malloc":
            recording = record("--python-objects", "recycled.py", PYTHONMALLOC=allocator)
            calls = script.by_line(recording.report("--function", "keep"), "allocations")
            for name in "float", "tuple", "list", "dict", "int":
                # What Python had put on its lists as it started up is used first.
                self.assertGreater(calls.get(script.line(name), 0), 4500, (allocator, name))
            if ask("sys.version_info >= (3, 11)") == "True":
                self.assertGreater(calls[script.line("keyed")], 9000, allocator)

    def test_deeply_nested_objects_are_freed_without_recursion(self):
        code = "x = ()\nfor _ in range(200_000): x = ([{0: x}],)\ndel x"
        record_command("--python --sample 1M", *PYTHON, "-c", code)

    def test_lines_agree_with_tracemalloc(self):
        script = Script("holders.py")
        printed = run(*PYTHON, script.path, "--tracemalloc").stdout
        truth = {int(line): size for line, size in json.loads(printed).items()}
        for flags, least, lines, margin in [
            ("--python-objects", MIB, 6, 0.05),
            ("--python", 16 * MIB, 3, 0.15),
            ("--python --sample 16K", 16 * MIB, 3, 0.15),
        ]:
            with self.subTest(flags):
                report = record(flags, "holders.py").report("--function", "fill")
                live = script.by_line(report, "leaked_bytes")
                judged = {line for line, size in [*truth.items(), *live.items()] if size > least}
                self.assertEqual(len(judged), lines)
                for line in judged:
                    self.assertAlmostEqual(live[line] / truth[line], 1, delta=margin, msg=line)


class Commands(Case):
    def test_without_the_flag_the_report_names_it(self):
        recording = record_command("--engine preload", *PYTHON, "-c", "pass")
        self.assertIn("small objects are not counted; record with --python", recording.text())
        frames = [frame for site in recording.report()["sites"] for frame in site["stack"]]
        self.assertEqual({frame.get("kind") for frame in frames}, {None})

    def test_bpf_is_refused_with_the_fix(self):
        command = (MEMTRACK, "record", "--engine", "bpf", "--python", "-o", new_path(), *PYTHON)
        self.assertIn("leave --engine out", run(*command, status=125).stderr)

    def test_the_gate_blames_the_python_function(self):
        base, head = (record("--python", "service.py", count).trace for count in ("0", "40000"))
        rule = ("--fail-on", "peak>=8MiB", "--format", "json")
        run(MEMTRACK, "diff", base, base, *rule)
        (verdict,) = json.loads(run(MEMTRACK, "diff", base, head, *rule, status=1).stdout)["rules"]
        self.assertIn("remember", json.dumps(verdict["blamed_stacks"][0]))

    def test_a_window_has_only_its_own_lines(self):
        script, recording = Script("service.py"), record("--python", "service.py", "40000")
        command = (MEMTRACK, "export", recording.trace, "--format", "jsonl", "--min-size", "1M")
        events = list(map(json.loads, run(*command).stdout.splitlines()))
        pause_end = block_of([event for event in events if "stack" in event], 2_000_000)["time_ns"]
        # The recording starts a little before its first event, so this falls in the pause.
        split = f"{(pause_end - events[0]['time_ns']) / 1e9:.6f}"
        before = script.by_line(recording.report("--to", split), "allocated_bytes")
        after = script.by_line(recording.report("--from", split), "allocated_bytes")
        table, entry = script.line("table"), script.line("entry")
        # The table's line also makes a small object, which now and then is sampled.
        large = script.by_line(
            recording.report("--to", split, "--min-size", "1M"), "allocated_bytes"
        )
        self.assertEqual((large[table] // 1000, before.get(entry, 0)), (5000, 0))
        self.assertEqual(after.get(table, 0), 0)
        self.assertAlmostEqual(after[entry] / (40000 * 433), 1, delta=0.17)

    def test_attaching_twice(self):
        script = Script("service.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*PYTHON, script.path], **pipes) as service:

            def serve(count):
                print(count, file=service.stdin, flush=True)
                self.assertEqual(service.stdout.readline(), "done\n")

            for flag, sizes, margin in [
                ("--python", (), 0.17),
                ("--python-objects", ("--max-size", "433"), 0),
            ]:
                serve(1000)
                trace = new_path()
                command = [MEMTRACK, "record", flag, "-o", trace, "--pid", str(service.pid)]
                with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
                    try:
                        self.assertIn("attached", recorder.stderr.readline())
                        serve(40000)
                    finally:
                        recorder.send_signal(signal.SIGINT)
                        recorder.communicate(timeout=60)
                live = script.by_line(Recording(trace).report(*sizes), "leaked_bytes")
                self.assertAlmostEqual(live[script.line("entry")] / (40000 * 433), 1, delta=margin)
            serve(1000)
        self.assertEqual(service.returncode, 0)

    def test_free_lists_are_opened_again_after_an_attach(self):
        code = (
            "import ctypes, sys\nfor _ in sys.stdin:\n kept = [str(n) for n in range(20_000)]\n"
            " print(ctypes.c_size_t.from_address(id(float) + 48).value, flush=True)"  # tp_dealloc
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*PYTHON, "-c", code], **pipes) as service:

            def deallocator():
                print(file=service.stdin, flush=True)
                return int(service.stdout.readline())

            before = deallocator()
            command = [MEMTRACK, "record", "--python", "-o", new_path(), "--pid", str(service.pid)]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
                self.assertIn("attached", recorder.stderr.readline())
                during = deallocator()
                recorder.send_signal(signal.SIGINT)
                recorder.communicate(timeout=60)
            self.assertNotEqual(during, before)
            self.assertEqual(deallocator(), before)

    def test_the_pool_is_watched_from_the_attach_on(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        for name, flags, margin in [
            ("quiet.py", "--python-objects", 0),
            ("quiet.py", "--python --sample 8K", 0.17),
            ("untraced.py", "--python-objects", 0),
        ]:
            script = Script(name)
            with subprocess.Popen([*PYTHON, script.path], **pipes) as quiet:
                quiet.stdout.read(1)
                trace = new_path()
                command = [MEMTRACK, "record", *flags.split(), "-o", trace, "--pid", str(quiet.pid)]
                with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
                    is_attached = any("attached" in line for line in recorder.stderr)
                    quiet.stdin.close()
                    recorder.communicate(timeout=60)
                self.assertTrue(is_attached)
                report = Recording(trace).report("--min-size", "433", "--max-size", "433")
                made = script.by_line(report, "allocations")[script.line("small")]
                self.assertAlmostEqual(made / 20_000, 1, delta=margin, msg=(name, flags))


class Surroundings(Case):
    def test_multiprocessing(self):
        launcher = new_path()
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(PYTHON)} "$@"\n')
        launcher.chmod(0o755)
        script, recording = Script("family.py"), record("--python", "family.py", launcher)
        blocks = self.assert_stacks("family.py", recording)
        self.assertEqual([block["pid"] for block in blocks], json.loads(recording.output))
        for block in blocks:
            report = recording.report("--function", "make_objects", "--pid", block["pid"])
            made = script.by_line(report, "allocated_bytes")[script.line("small")]
            self.assertAlmostEqual(made / (50_000 * 433), 1, delta=0.15)

    def test_numpy(self):
        if ask("__import__('importlib.util').util.find_spec('numpy')") == "None":
            self.lacks("numpy")
        self.assert_stacks("arrays.py", record("--python", "arrays.py", OPENBLAS_NUM_THREADS="1"))

    def test_an_embedded_interpreter_that_is_started_twice(self):
        name = ask("'/'.join(sysconfig.get_config_vars('LIBDIR', 'INSTSONAME'))")
        library = os.environ.get("LIBPYTHON", name.replace(".a", ".so.1.0"))
        if not os.path.exists(library):
            self.lacks("shared library")
        script = Script("embedded.py")
        command = (*LAUNCHER, compiled("host.c", "host", "-ldl"), library, script.path)
        recording = record_command("--python-objects", *command, PYTHONHOME=ask("sys.prefix"))
        blocks = [b for b in recording.large_blocks("--fold") if 0 <= b["size"] - 3e6 <= HEADER]
        self.assertEqual(
            [[frame["function"] for frame in block["stack"]] for block in blocks],
            [["plugin", "<module>", "run_script", "main"]] * 2,
        )
        calls = script.by_line(recording.report("--function", "plugin"), "allocations")
        self.assertEqual(calls[script.line("small")], 2 * 200)

    def test_an_unknown_version_is_named(self):
        recording = record_command("--python", compiled("future.c", "future", "-rdynamic"))
        self.assertIn("Python 3.99 is a version that memtrack does not know", recording.said)
        self.assertTrue(recording.report()["processes"][0]["partly_seen"])

    def test_a_program_without_python_is_named(self):
        self.assertIn("found no CPython", record_command("--python", "true").said)


class Holders(Case):
    def test_a_global_retains_what_emptying_it_frees(self):
        freed = json.loads(run(*PYTHON, "-X", "tracemalloc", PROGRAMS / "owners.py").stdout)
        holders = record("--python --holders", "owners.py").report()["holders"]
        found = {holder["path"][0]: holder for holder in holders}
        self.assertEqual(len(freed), 15)
        for name, size in freed.items():
            # tracemalloc also sees the few objects of the loop that empties them.
            retained = found[f"__main__.{name}"]["retained_bytes"]
            # The class itself stays, for its instance.
            self.assertAlmostEqual(
                retained, size, delta=3000 if name == "in_class" else 300, msg=name
            )
        self.assertGreater(found["[coroutine waiter]"]["retained_bytes"], 300 * 1000)
        self.assertIn("ValueError", found["__main__.in_exceptions"]["path"])
        self.assertIn("Order", found["__main__.in_objects"]["path"])
        self.assertEqual(found["__main__.in_deque"]["path"][1], "collections.deque")


class FreeThreaded(Case):
    def test_it_is_named(self):
        recording = record("--python", "service.py", "1000")
        self.assertEqual(recording.output, "done\n")
        self.assertIn("is a free-threaded build", recording.said)
        self.assertTrue(recording.report()["processes"][0]["partly_seen"])


if __name__ == "__main__":
    unittest.main()
