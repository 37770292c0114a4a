"""Attaching with the preload engine, which puts its library into a running process.

ATTACH_CYCLES=500 makes the long run.
"""

import math
import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from profiling import NOBODY, program, public_folder
from recording import (
    attached,
    compiled,
    echoing,
    installed,
    record_command,
    sizes,
    status_of,
    take,
    traces_siblings,
    wait_until,
    worker,
)
from support import JEMALLOC_LINKED_IN, events, refusal, report, run

CYCLES = int(os.environ.get("ATTACH_CYCLES", "12"))
LINKED_IN = (JEMALLOC_LINKED_IN, "-lstdc++", "-lm")
# Some that a detach restores. Jumps in padding, and the hooks for the unwinder, stay.
HOOKED = {"malloc", "calloc", "realloc", "free", "vfork", "execve", "prctl", "syscall"}
both_links = pytest.mark.parametrize("link", [(), LINKED_IN], ids=["shared", "linked-in"])
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")

pytestmark = traces_siblings


def changed_code(pid):
    """The exported functions whose first bytes in the process are not as on disk."""
    changed = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, protection, offset, *_, path = line.split()
            if protection != "r-xp" or not path.startswith("/"):
                continue
            base, on_disk = int(span.split("-")[0], 16) - int(offset, 16), Path(path).read_bytes()
            for words in map(str.split, run("nm", "-DS", path).stdout.splitlines()):
                if len(words) == 4 and words[2] in "TW":
                    start, size = int(words[0], 16), min(int(words[1], 16), 40)
                    if (
                        os.pread(memory.fileno(), size, base + start)
                        != on_disk[start : start + size]
                    ):
                        changed.add(words[3].split("@")[0])
    return changed


@contextmanager
def busy_server(link):
    with echoing([program("busy_server", "-pthread", "-fno-builtin", *link)]) as server:
        yield server
        server.said = server.communicate(timeout=60)[0]
    assert server.returncode == 0


def cycle_command(trace, pid, cycle):
    sampling = ["--sample", "8K"] if cycle % 2 else []
    return record_command("preload", trace, "--pid", pid, "--duration", "10ms", *sampling)


def wait_busily(recorder, condition):
    while recorder.poll() is None and not condition():
        pass


def await_borrowing(recorder, pid):
    wait_busily(recorder, lambda: status_of(pid)["TracerPid"] != "0")


@both_links
def test_cycles_change_nothing_in_a_busy_server(tmp_path, link):
    trace, calls = tmp_path / "trace", 0
    with busy_server(link) as server:
        for cycle in range(CYCLES):
            run(*cycle_command(trace, server.pid, cycle))
            calls += report(trace)["allocations"]
        assert not changed_code(server.pid) & HOOKED
    assert server.said == "0 wrong results\n0 interrupted waits, 0 short writes\n"
    assert calls > 0


@both_links
def test_attaching_again_adds_no_code(tmp_path, link):
    with busy_server(link) as server:
        code = []
        for cycle in range(4):  # exact and sampled, twice
            run(*cycle_command(tmp_path / "trace", server.pid, cycle))
            maps = Path(f"/proc/{server.pid}/maps").read_text().splitlines()
            code.append([line for line in maps if line.split()[1] == "r-xp" and "/" not in line])
    assert code[3] == code[1]


@both_links
def test_a_recorder_may_be_killed_at_any_moment(tmp_path, link):
    trace, generator = tmp_path / "trace", random.Random(1)
    with busy_server(link) as server:
        descriptors = os.listdir(f"/proc/{server.pid}/fd")
        for cycle in range(CYCLES):
            command = cycle_command(trace, server.pid, cycle // 3)
            if cycle % 3:
                with subprocess.Popen(command, stderr=subprocess.DEVNULL) as recorder:
                    # Either while the process is stopped, or at some later time.
                    await_borrowing(recorder, server.pid)
                    time.sleep(generator.random() * generator.choice([0.003, 0.05]))
                    recorder.kill()
            else:
                run(*command)
        run(*cycle_command(trace, server.pid, 0))
        assert len(os.listdir(f"/proc/{server.pid}/fd")) <= len(descriptors) + 1  # its epoll
        assert len(Path(f"/proc/{server.pid}/maps").read_text().splitlines()) < 200
    assert server.said == "0 wrong results\n0 interrupted waits, 0 short writes\n"


def test_a_killed_recorder_cuts_no_write_short(tmp_path):
    """The only thread is nearly always in a large write, and alternates between two pipes."""
    source = """#include <cstdio>
        #include <cstdlib>
        #include <poll.h>
        #include <unistd.h>
        static char bytes[1 << 20];
        int main() {
            int ends[2][2];
            for (int *pair : ends)
                if (pipe(pair) || !fork()) {
                    for (close(pair[1]); read(pair[0], bytes, sizeof(bytes)) > 0;) usleep(200);
                    _exit(0);
                }
            dprintf(1, "started %d\\n", getpid());
            for (pollfd input = {0, POLLIN}; !poll(&input, 1, 0); free(malloc(1)))
                for (int *pair : ends)
                    if (write(pair[1], bytes, sizeof(bytes)) != sizeof(bytes)) return 1;
        }"""
    with echoing([compiled(tmp_path, source)]) as target:
        for cycle in range(CYCLES):
            command = cycle_command(tmp_path / "trace", target.pid, cycle)
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as recorder:
                await_borrowing(recorder, target.pid)
                wait_busily(recorder, lambda: status_of(target.pid)["State"].startswith("t"))
                recorder.kill()
        run(*command)
        target.stdin.close()
        assert target.wait(timeout=60) == 0


def test_a_stopped_recorder_does_not_keep_the_borrowed_thread(tmp_path):
    with echoing([worker()]) as target:
        for cycle in range(CYCLES):
            command = cycle_command(tmp_path / "trace", target.pid, cycle)
            with subprocess.Popen(
                command, stderr=subprocess.PIPE, start_new_session=True
            ) as recorder:
                await_borrowing(recorder, target.pid)
                if recorder.returncode is not None:
                    continue
                os.killpg(recorder.pid, signal.SIGSTOP)
                try:
                    wait_until(lambda: status_of(target.pid)["TracerPid"] == "0")
                    take(target, 111)
                finally:
                    os.killpg(recorder.pid, signal.SIGCONT)
                assert b"attach again" in recorder.stderr.read() or recorder.wait() == 0


def test_the_code_is_patched_only_meanwhile_and_memtrack_is_no_tracer(tmp_path):
    with echoing([worker()]) as target:
        with attached("preload", tmp_path / "trace", "--pid", target.pid):
            assert status_of(target.pid)["TracerPid"] == "0"
            assert changed_code(target.pid) >= HOOKED
            take(target, 111)
            flags = ["--engine", "preload", "-o", tmp_path / "second", "--pid", target.pid]
            assert "another memtrack" in refusal("record", *flags, status=125)
            take(target, 222)
        assert not changed_code(target.pid) & HOOKED
        take(target, 333)
    assert sizes(tmp_path / "trace") == [111, 222]


def test_a_process_that_was_launched_by_a_killed_recorder_can_be_attached_to(tmp_path):
    with echoing(record_command("preload", tmp_path / "first", worker())) as recorder:
        recorder.kill()
        recorder.wait()
        take(recorder, 111)
        with attached("preload", tmp_path / "second", "--pid", recorder.worker_pid):
            take(recorder, 222)
    assert sizes(tmp_path / "second") == [222]


@pytest.mark.parametrize("flags", [[], ["-static"], ["-static-libgcc", "-static-libstdc++"]])
def test_an_exception_passes_the_library(tmp_path, flags):
    source = """#include <cstdio>
        #include <new>
        #include <unistd.h>
        int main() {
            setvbuf(stdout, nullptr, _IONBF, 0);
            printf("started %d\\n", getpid());
            for (size_t size; scanf("%zu", &size) == 1; printf("took %zu\\n", size))
                try { operator new[](size); } catch (std::bad_alloc &) {}
        }"""
    with echoing([compiled(tmp_path, source, *flags)]) as target:
        with attached("preload", tmp_path / "trace", "--pid", target.pid):
            take(target, 1 << 60)
            take(target, 111)
    seen = events(tmp_path / "trace")
    assert [event["size"] for event in seen if event["type"] == "failed"] == [1 << 60]
    assert sizes(tmp_path / "trace")[-1] == 111


@as_root
def test_a_process_in_a_container_and_its_children_are_recorded(tmp_path):
    """It has its own pids and network, and a root without /proc or memtrack's library."""
    source = """#include <cstdio>
        #include <cstdlib>
        #include <sys/wait.h>
        #include <unistd.h>
        int main(int, char **argv) {
            char self[32] = "";
            setvbuf(stdout, nullptr, _IONBF, 0);
            if (readlink("/proc/self", self, 31) < 0 || chroot(argv[1])) return 1;
            printf("started %s\\n", self);
            for (size_t size; scanf("%zu", &size) == 1; printf("took %zu\\n", size)) {
                if (!fork()) _exit(!malloc(size + 1));
                wait(nullptr);
                malloc(size);
            }
        }"""
    contained = compiled(tmp_path, source, "-fno-builtin", "-w")
    with echoing(["unshare", "-pnmf", "--kill-child", contained, tmp_path]) as target:
        with attached("preload", tmp_path / "trace", "--pid", target.worker_pid):
            take(target, 110)
    made = [event for event in events(tmp_path / "trace") if event["type"] == "alloc"]
    assert [(e["size"], e["pid"] == target.worker_pid) for e in made] == [(111, False), (110, True)]
    assert [event["stack"][0]["function"] for event in made] == ["main", "main"]


@as_root
@pytest.mark.parametrize("forbidden", ["socketpair", "reboot", "mincore"])
def test_a_seccomp_filter_is_read_before_anything_is_tried(tmp_path, forbidden):
    source = """#include <cstdio>
        #include <cstdlib>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main() {
            sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FORBIDDEN, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
            sock_fprog filter = {4, steps};
            setvbuf(stdout, nullptr, _IONBF, 0);
            if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 1;
            printf("started %d\\n", getpid());
            for (size_t size; scanf("%zu", &size) == 1; printf("took %zu\\n", size)) malloc(size);
        }"""
    filtered = compiled(tmp_path, source, "-fno-builtin", "-w", f"-DFORBIDDEN=SYS_{forbidden}")
    trace = tmp_path / "trace"
    with echoing([filtered]) as target:
        if forbidden != "socketpair":  # systemd's @system-service forbids mincore
            with attached("preload", trace, "--pid", target.pid):
                take(target, 111)
            assert sizes(trace)[-1] == 111
        else:
            flags = ["--engine", "preload", "-o", trace, "--pid", target.pid]
            assert "forbids socketpair" in refusal("record", *flags, status=125)
            assert changed_code(target.pid) == set() and not trace.exists()
            take(target, 111)


def test_a_stopped_or_traced_process_is_refused_and_left_alone(tmp_path):
    flags = ["record", "--engine", "preload", "-o", tmp_path / "trace", "--pid"]
    with echoing([worker()]) as target:
        target.send_signal(signal.SIGSTOP)
        wait_until(lambda: status_of(target.pid)["State"].startswith("T"))
        assert "it is stopped" in refusal(*flags, target.pid, status=125)
        assert status_of(target.pid)["State"].startswith("T")
        target.send_signal(signal.SIGCONT)
        with attached("bpf", tmp_path / "other", "--pid", target.pid):
            assert "already traced" in refusal(*flags, target.pid, status=125)
        take(target, 111)


@as_root
def test_the_right_to_trace_is_needed_and_is_enough():
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    nobody = {"user": NOBODY, "group": NOBODY}
    with public_folder() as folder:
        command = [installed(), "record", "--engine", "preload", "-o", folder / "trace"]
        command += ["--duration", "10ms", "--pid"]
        with echoing([worker()]) as target:
            assert "may not trace" in run(*command, target.pid, status=125, **nobody).stderr
            take(target, 111)
        with echoing([worker()], **nobody) as target:
            allowed = not yama.exists() or yama.read_text() == "0\n"
            run(*command, target.pid, status=0 if allowed else 125, **nobody)
            take(target, 111)


@pytest.mark.parametrize("children", [0, 2000])
def test_new_threads_are_sampled_fairly_after_an_attach(tmp_path, children):
    """Each thread has the last one's stack, in the same process or in a forked child."""
    source = """#include <cstdio>
        #include <cstdlib>
        #include <sys/wait.h>
        #include <thread>
        #include <unistd.h>
        void *volatile kept;
        static void in_new_thread(size_t size) { std::thread([=] { kept = malloc(size); }).join(); }
        int main() {
            printf("started %d\\n", getpid()), fflush(stdout), getchar();
            in_new_thread(1);
            for (int i = 0; i < 2000; i++)
                if (i >= CHILDREN) in_new_thread(50001);
                else if (fork()) wait(nullptr);
                else in_new_thread(50001), _exit(0);
            puts("done"), fflush(stdout), getchar();
        }"""
    trace = tmp_path / "trace"
    with echoing([compiled(tmp_path, source, f"-DCHILDREN={children}")]) as target:
        with attached("preload", trace, "--pid", target.worker_pid, "--sample", "128K"):
            print(file=target.stdin, flush=True)
            assert target.stdout.readline() == "done\n"
    chance = 1 - math.exp(-50001 / (128 << 10))
    error = math.sqrt(2000 * chance * (1 - chance))
    assert abs(sizes(trace).count(50001) - 2000 * chance) < 5 * error
