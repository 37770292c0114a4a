"""The preload engine under limits, and what it says of a process that it cannot reach."""

import os
import signal
import subprocess
import time

import pytest
from recording import compiled, echoing, record_command, sizes, take, wait_until, worker
from support import MEMTRACK, events, report, run

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces need root")


def under(limit, *command):
    return ["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *command]


def test_more_processes_than_descriptors_are_all_recorded(tmp_path):
    source = """#include <cstdlib>
        #include <sys/wait.h>
        #include <unistd.h>
        int main() {
            int quit[2], ready[2];
            char byte;
            if (pipe(quit) || pipe(ready)) return 1;
            for (int i = 0; i < 300; i++) {
                if (!fork()) {
                    write(ready[1], malloc(7001), 1);
                    close(quit[1]);
                    _exit(read(quit[0], &byte, 1));
                }
                read(ready[0], &byte, 1);
            }
            close(quit[1]);
            while (wait(nullptr) > 0) {}
        }"""
    trace = tmp_path / "trace"
    run(*under("-n 200", *record_command("preload", trace, compiled(tmp_path, source, "-w"))))
    assert sizes(trace).count(7001) == 300
    assert [event["type"] for event in events(trace)].count("exit") == 301


def test_a_small_limit_on_file_size_is_enough(tmp_path):
    trace = tmp_path / "trace"
    with echoing(under("-f 2048", *record_command("preload", trace, worker()))) as recorder:
        take(recorder, 111)
        recorder.communicate(timeout=60)
    assert recorder.returncode == 0 and 111 in sizes(trace)


def test_a_child_without_a_descriptor_is_named_and_marked(tmp_path):
    source = """#include <cstdlib>
        #include <fcntl.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main() {
            while (open("/dev/null", O_RDONLY) >= 0) {}
            if (!fork()) _exit(!malloc(7001));
            wait(nullptr);
        }"""
    trace = tmp_path / "trace"
    done = run(*record_command("preload", trace, *under("-n 32", compiled(tmp_path, source))))
    assert "ulimit -n" in done.stderr
    assert [process["unseen"] for process in report(trace)["processes"]] == [False, True]


def test_threads_without_room_for_a_ring_lose_a_counted_number_of_events(tmp_path):
    source = """#include <cstdlib>
        #include <pthread.h>
        #include <sys/mman.h>
        #include <sys/resource.h>
        pthread_barrier_t full;
        void *work(void *) {
            pthread_barrier_wait(&full);
            for (int i = 0; i < 25; i++) if (!malloc(7)) abort();
            return nullptr;
        }
        int main() {
            pthread_t thread;
            rlimit none = {0, 0};
            free(malloc(1));
            pthread_barrier_init(&full, nullptr, 2);
            pthread_create(&thread, nullptr, work, nullptr);
            setrlimit(RLIMIT_AS, &none);
            pthread_barrier_wait(&full);
            pthread_join(thread, nullptr);
        }"""
    command = record_command("preload", tmp_path / "trace", compiled(tmp_path, source))
    done = run(*command, status=125, env={**os.environ, "MALLOC_ARENA_MAX": "1"})
    assert "ulimit -v" in done.stderr and report(tmp_path / "trace")["lost_events"] == 25


def test_a_static_program_is_named_while_it_runs(tmp_path):
    trace = tmp_path / "trace"
    with echoing(record_command("preload", trace, worker("-static"))) as recorder:
        assert "--engine bpf" in recorder.stderr.readline()
        take(recorder, 111)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the program is for x86")
@pytest.mark.parametrize("prefix", [[], ["env"]])
def test_a_32_bit_program_is_not_sent_to_the_other_engine(tmp_path, prefix):
    (tmp_path / "old.s").write_text(".globl _start; _start: mov $1, %eax; mov $0, %ebx; int $128\n")
    run("cc", "-m32", "-nostdlib", "-static", tmp_path / "old.s", "-o", tmp_path / "old")
    command = record_command("preload", tmp_path / "trace", *prefix, tmp_path / "old")
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert "neither engine" in said and "--engine bpf" not in said


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the function is written for x86")
def test_a_function_that_cannot_be_patched_is_named_and_left_alone(tmp_path):
    source = r"""#include <cstdio>
        #include <cstdlib>
        extern "C" void *mi_malloc(size_t);
        asm(".text; .globl mi_malloc; .type mi_malloc, @function\n"
            "mi_malloc: xor %eax, %eax; 1: inc %eax; dec %edi; jnz 1b; ret\n"
            ".size mi_malloc, . - mi_malloc");
        int main() { printf("%p\n", mi_malloc(16)); return !malloc(7001); }"""
    trace = tmp_path / "trace"
    done = run(*record_command("preload", trace, compiled(tmp_path, source)))
    assert done.stdout == "0x10\n" and "mi_malloc cannot be patched safely" in done.stderr
    assert 7001 in sizes(trace) and "partly_seen" in [event["type"] for event in events(trace)]


@as_root
@pytest.mark.parametrize("seconds", [100000, -5])
def test_times_are_the_recorders_in_another_time_namespace(tmp_path, seconds):
    if subprocess.run(["unshare", "-Tf", "true"]).returncode:
        pytest.skip("this kernel has no time namespaces")
    trace = tmp_path / "trace"
    run(*record_command("preload", trace, "unshare", "-Tf", f"--monotonic={seconds}", "ls"))
    seen = events(trace)
    first, last = seen[0]["time_ns"], seen[-1]["time_ns"]
    assert all(first <= event["time_ns"] <= last for event in seen if event["type"] == "alloc")


@as_root
def test_a_missing_proc_is_named(tmp_path):
    command = record_command("preload", tmp_path / "trace", "true")
    script = 'umount -l /proc; exec "$@"'
    assert "/proc" in run("unshare", "-m", "sh", "-c", script, "sh", *command, status=125).stderr


def test_a_stopped_recorder_holds_up_no_fork_dlopen_or_exit_when_sampling(tmp_path):
    script = """if 1:
        import os, sys
        print("started", os.getpid(), flush=True)
        input()
        import sqlite3
        os.waitpid(os.fork() or os._exit(0), 0)
        print("done", flush=True)"""
    command = record_command("preload", tmp_path / "trace", "--sample", "512K")
    with echoing([*command, "/usr/bin/python3", "-c", script]) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        print(file=recorder.stdin, flush=True)
        assert recorder.stdout.readline() == "done\n"
        wait_until(lambda: "zombie" in open(f"/proc/{recorder.worker_pid}/status").read())
        recorder.send_signal(signal.SIGCONT)
        assert "did not answer it in time" in recorder.communicate(timeout=60)[1]


def test_forks_do_not_sleep_for_a_recorder_that_has_long_been_stopped(tmp_path):
    source = """#include <cstdio>
        #include <sys/resource.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int main() {
            puts("started 0"), fflush(stdout), getchar(), sleep(3);
            int sleepers = 0, status;
            for (int i = 0; i < 10; i++) {
                rusage usage;
                if (!fork()) getrusage(RUSAGE_SELF, &usage), _exit(usage.ru_nvcsw > 0);
                sleepers += wait(&status) < 0 || status;
            }
            printf("%d\\n", sleepers), fflush(stdout), getchar();
        }"""
    flags = ["--sample", "512K", compiled(tmp_path, source)]
    with echoing(record_command("preload", tmp_path / "trace", *flags)) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        print(file=recorder.stdin, flush=True)
        sleepers = int(recorder.stdout.readline())
        recorder.send_signal(signal.SIGCONT)
        recorder.communicate(timeout=60)
    # A page fault may put one to sleep.
    assert sleepers < 5


@pytest.mark.parametrize("at_once", [1, 4, 40])
def test_short_threads_lose_no_samples_while_the_recorder_is_behind(tmp_path, at_once):
    source = """#include <cstdio>
        #include <cstdlib>
        #include <initializer_list>
        #include <thread>
        static void run_threads(int count) {
            for (; count; count -= AT_ONCE) {
                std::thread threads[AT_ONCE];
                for (auto &thread : threads) thread = std::thread([] { free(malloc(99001)); });
                for (auto &thread : threads) thread.join();
            }
        }
        int main() {
            for (int count : {40, 4000}) {
                run_threads(count);
                puts("done 0"), fflush(stdout), getchar();
            }
        }"""
    program, trace = compiled(tmp_path, source, f"-DAT_ONCE={at_once}"), tmp_path / "trace"
    with echoing(record_command("preload", trace, "--sample", "1K", program)) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        print(file=recorder.stdin, flush=True)
        assert recorder.stdout.readline() == "done 0\n"
        recorder.send_signal(signal.SIGCONT)
        assert "lost" not in recorder.communicate(timeout=60)[1]
    assert sizes(trace).count(99001) == 4040


@pytest.mark.parametrize(
    "how", ["record --sample 64K", "record --sample 512K", "watch --keep 1M --sample 512K"]
)
def test_many_busy_threads_lose_no_samples_while_the_recorder_is_behind(tmp_path, how):
    source = """#include <cstdio>
        #include <cstdlib>
        #include <initializer_list>
        #include <thread>
        static void work() { for (int i = 0; i < 1000; i++) free(malloc(500000)); }
        int main() {
            for (int rounds : {1, 9}) {
                while (rounds--) {
                    std::thread threads[200];
                    for (auto &thread : threads) thread = std::thread(work);
                    for (auto &thread : threads) thread.join();
                }
                puts("done 0"), fflush(stdout), getchar();
            }
        }"""
    program, trace = compiled(tmp_path, source), tmp_path / "trace"
    with echoing([MEMTRACK, *how.split(), "-o", trace, "--", program]) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        print(file=recorder.stdin, flush=True)
        assert recorder.stdout.readline() == "done 0\n"
        recorder.send_signal(signal.SIGCONT)
        assert "lost" not in recorder.communicate(timeout=60)[1]
    result = report(trace)
    # Even one sample in each GiB would give a standard error of only 3.3%.
    assert result["allocated_bytes"] == pytest.approx(2000 * 1000 * 500000, rel=0.17)
    # Each thread holds one block at most.
    assert result["peak_bytes"] < 201 * 500000


def test_calls_keep_their_times_while_the_recorder_is_behind(tmp_path):
    source = """#include <cstdio>
        #include <cstdlib>
        #include <cstring>
        #include <sys/prctl.h>
        #include <unistd.h>
        int main() {
            puts("done 0"), fflush(stdout), getchar();
            free(malloc(99001));
            prctl(PR_SET_NAME, "renamed"), memset(malloc(20 << 20), 1, 20 << 20);
            sleep(2), puts("done 0"), fflush(stdout), getchar();
        }"""
    program, trace = compiled(tmp_path, source, "-fno-builtin"), tmp_path / "trace"
    with echoing(record_command("preload", trace, "--sample", "1K", program)) as recorder:
        time.sleep(0.3)  # until it is idle
        recorder.send_signal(signal.SIGSTOP)
        print(file=recorder.stdin, flush=True)
        assert recorder.stdout.readline() == "done 0\n"
        recorder.send_signal(signal.SIGCONT)
        time.sleep(0.1)
        recorder.communicate(timeout=60)
    first = next(event["time_ns"] for event in events(trace))
    then = next(event["time_ns"] for event in events(trace) if event.get("size") == 99001)
    assert report(trace, "--to", f"{(then - first) / 1e9 + 1:.3f}")["allocated_bytes"] > 20 << 20


@pytest.mark.parametrize("flags", [[], ["-static"]])
def test_auto_samples_in_the_process(tmp_path, recorder, flags):
    trace = tmp_path / "trace"
    run(MEMTRACK, "record", "-o", trace, "--sample", "1K", worker(*flags), input="")
    assert report(trace)["engine"] == "preload"
