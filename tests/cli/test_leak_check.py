"""What --leak-check finds by default, and what its report promises; see fixtures/leaks too."""

import resource
import signal
import subprocess

import pytest
from profiling import program
from recording import both_engines, compiled, record_command
from support import JEMALLOC_LINKED_IN, events, memtrack, report, run

ALLOCATORS = ["-lc", "-ljemalloc", "-lmimalloc", "-ltcmalloc_minimal", "-l:libtbbmalloc_proxy.so.2"]


def leaky(library="-lc"):
    return program("leaky", "-pthread", "-fno-builtin", "-Wl,--no-as-needed", library)


def check(trace, *rest, engine="auto", **options):
    """The program says how many bytes it loses."""
    done = run(*record_command(engine, trace, "--leak-check", *rest), **options)
    assert "warning" not in done.stderr
    assert report(trace)["unreachable_bytes"] == int(done.stdout)
    return memtrack("report", trace).stdout


@pytest.mark.parametrize("library", ALLOCATORS)
@pytest.mark.parametrize("mode", ["reuse", "shrink"])
def test_old_pointers_in_reused_memory_hide_nothing(tmp_path, mode, library):
    check(tmp_path / "trace", leaky(library), mode)


def test_a_pointer_to_a_freed_block_does_not_hold_the_next_one(tmp_path):
    check(tmp_path / "trace", leaky(), "dangle")


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
@pytest.mark.parametrize("is_held", [0, 1])
def test_a_block_across_a_multiple_of_4_gib_is_like_any_other(tmp_path, compiler, is_held):
    """A small int that is stored over half of an old pointer seems to point there."""
    source = """#include <stdint.h>
        #include <stdlib.h>
        __attribute__((noinline)) uint32_t upper_half(void) {
            static void *volatile others[100];
            for (int i = 0;; i++) {
                uint64_t start = (uint64_t)(others[i] = malloc(300 << 20));
                if (start >> 32 != (start + (300 << 20)) >> 32)
                    return others[i] = 0, (start >> 32) + 1;
            }
        }
        __attribute__((noinline)) void wipe(void) {
            volatile char dead[32 << 10];
            for (int i = 0; i < 32 << 10; i++) dead[i] = 0;
        }
        int main(void) {
            volatile uint64_t cursor = (uint64_t)upper_half() << 32 * IS_HELD;
            wipe();
            exit(!cursor);
        }"""
    app = tmp_path / "app"
    run(compiler, "-O1", f"-DIS_HELD={is_held}", "-x", "c", "-", "-o", app, input=source)
    for _ in range(20):  # what is left on the stack differs from run to run
        run(*record_command("auto", tmp_path / "trace", "--leak-check", app))
        assert report(tmp_path / "trace")["unreachable_bytes"] == (0 if is_held else 300 << 20)


@pytest.mark.parametrize("is_daemon", [0, 1])
def test_children_lose_a_block_of_their_parents_once(tmp_path, is_daemon):
    source = """#include <cstdlib>
        #include <sys/wait.h>
        #include <unistd.h>
        void *volatile lost, *volatile kept, *volatile freed;
        int main() {
            int ends[2];
            lost = malloc(7001), kept = malloc(500), freed = malloc(60);
            if (pipe(ends)) return 1;
            for (int i = 0; i < 2; i++)
                if (!fork()) {
                    close(ends[1]);
                    if (DAEMON && read(ends[0], ends, 1)) return 1; // until the parent has gone
                    lost = freed = 0;
                    return 0;
                }
            while (!DAEMON && wait(0) > 0) {}
            free(freed);
        }"""
    app = compiled(tmp_path, source, f"-DDAEMON={is_daemon}")
    run(*record_command("auto", tmp_path / "trace", "--leak-check", app))
    assert report(tmp_path / "trace")["unreachable_bytes"] == 7001


@both_engines
@pytest.mark.parametrize("mode", ["own-stack", "share"])
def test_memory_that_the_program_mapped_holds_its_blocks(tmp_path, engine, mode):
    check(tmp_path / "trace", leaky(), mode, engine=engine)


def test_memory_that_cannot_be_read_makes_no_leak(tmp_path):
    source = """#include <cstdlib>
        #include <sys/mman.h>
        #include <unistd.h>
        int main() {
            int file = syscall(447, 0); // memfd_secret
            if (file < 0 || ftruncate(file, 8)) return 77;
            *(void **)mmap(0, 8, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) = malloc(7001);
        }"""
    if subprocess.run([compiled(tmp_path, source)]).returncode:
        pytest.skip("this kernel has no secret memory")
    run(*record_command("auto", tmp_path / "trace", "--leak-check", tmp_path / "program"))
    assert not report(tmp_path / "trace")["unreachable_bytes"]
    assert "memfd_secret" in memtrack("report", tmp_path / "trace").stdout


NUMBERS_ALL_OVER_THE_HEAP = r"""
#include <cstdio>
#include <cstdlib>
// One for each 4 KiB of the first 2 GiB, where the heap of a program with a fixed address lies.
asm(".data; .balign 4096; table: n = 0; .rept 1 << 19; .quad n << 12; n = n + 1; .endr; .text");
extern volatile long table[];
void *held = &held;
int main()
{
    for (long i = 0; i < 1 << 19; i += 512)
        table[i] = table[i]; // so that the process has its own copy of each page
    held = malloc(5002);
    printf("%d", malloc(5001) ? 5001 : 0);
}
"""


@both_engines
def test_a_table_of_constants_hides_nothing(tmp_path, engine):
    built = compiled(tmp_path, NUMBERS_ALL_OVER_THE_HEAP, "-no-pie", "-fno-pie", "-fno-builtin")
    check(tmp_path / "trace", built, engine=engine)


def test_a_pointer_that_is_also_saved_to_its_file_still_holds(tmp_path):
    source = """#include <cstdio>
        #include <cstdlib>
        #include <fcntl.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(int, char **argv) {
            int file = open(argv[1], O_RDWR | O_CREAT, 0600);
            if (ftruncate(file, 8)) return 1;
            void **saved = (void **)mmap(0, 8, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
            *saved = malloc(7001);
            printf("%d", write(file, saved, 8) != 8);
        }"""
    check(tmp_path / "trace", compiled(tmp_path, source, "-no-pie"), tmp_path / "saved")


@pytest.mark.parametrize(
    ("link", "engine"), [("-pie", "preload"), ("-pie", "bpf"), ("-static-pie", "bpf")]
)
def test_the_frames_that_call_main_hide_nothing(tmp_path, link, engine):
    """They lie where the constructors' frames were, and leave some slots unset."""
    source = """#include <cstdio>
        #include <cstdlib>
        __attribute__((constructor)) static void lose() {
            void *volatile copies[64], *block = malloc(4321);
            for (auto &copy : copies) copy = block;
        }
        int main() { printf("4321"); }"""
    check(tmp_path / "trace", compiled(tmp_path, source, link), engine=engine)


@pytest.mark.parametrize(("link", "engine"), [("-pie", "preload"), ("-static-pie", "bpf")])
@pytest.mark.parametrize("call", ["err(3,", "error(3, 0,", 'error_at_line(3, 0, "f", 1,'])
def test_leaving_with_a_message_hides_nothing_and_keeps_what_it_prints(
    tmp_path, call, link, engine
):
    source = """#include <cstdio>
        #include <cstdlib>
        #include <err.h>
        #include <error.h>
        __attribute__((noinline)) static void lose() {
            void *volatile copies[64], *block = malloc(4321);
            for (auto &copy : copies) copy = block;
        }
        int main() {
            lose();
            CALL "%p%d%d%d", malloc(1234), 0, 0, 0);
        }""".replace("CALL", call)
    built = compiled(tmp_path, source, "-O2", link)
    command = record_command(engine, tmp_path / "trace", "--leak-check", built)
    run(*command, status=3)
    assert report(tmp_path / "trace")["unreachable_bytes"] == 4321


def test_a_static_programs_own_err_keeps_its_variables(tmp_path):
    source = """#include <cstdio>
        #include <cstdlib>
        extern "C" void verr() { exit(0); }
        extern "C" void err() { void *volatile held[32]; held[1] = malloc(400); verr(); }
        int main() { printf("0"); err(); }"""
    check(tmp_path / "trace", compiled(tmp_path, source, "-O0", "-static"), engine="bpf")


@both_engines
@pytest.mark.parametrize("stack", ["usual", "from-malloc"])
@pytest.mark.parametrize("library", ["-ljemalloc", JEMALLOC_LINKED_IN], ids=["shared", "linked-in"])
def test_jemallocs_rounded_addresses_hide_nothing(tmp_path, library, stack, engine):
    """jemalloc keeps addresses rounded down, to at most a GiB. The lost block lies across an odd
    multiple of that, since a pointer whose low half was cleared could lead to an even one."""
    source = """#include <cstdio>
        #include <cstdlib>
        #include <cstring>
        #include <pthread.h>
        const size_t SIZE = 3 << 20, GIB = 1 << 30;
        char *volatile held[8000];
        static bool lose_one() {
            for (auto &block : held) {
                block = (char *)malloc(SIZE);
                size_t to_odd = (GIB - (size_t)block) % (2 * GIB);
                if (to_odd && to_odd < SIZE) return block = 0, true;
            }
            return false;
        }
        static void wipe() { char dead[16 << 10]; explicit_bzero(dead, sizeof(dead)); }
        static void *lose_and_exit(void *) {
            if (!lose_one()) exit(1);
            printf("%zu", SIZE);
            wipe();
            exit(0);
        }
        int main(int, char **arguments) {
            if (!strcmp(arguments[1], "usual")) lose_and_exit(0);
            pthread_t thread;
            pthread_attr_t attributes;
            pthread_attr_init(&attributes);
            pthread_attr_setstack(&attributes, malloc(1 << 20), 1 << 20);
            pthread_create(&thread, &attributes, lose_and_exit, 0);
            pthread_join(thread, 0);
        }"""
    built = compiled(tmp_path, source, "-pthread", "-Wl,--no-as-needed", library, "-lm")
    check(tmp_path / "trace", built, stack, engine=engine)


def test_a_tunable_that_moves_the_heap_hides_nothing(tmp_path):
    check(tmp_path / "trace", leaky(), "reuse", env={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=2"})


def test_clearing_leaves_protected_and_untouched_pages_alone(tmp_path):
    assert "no leak was found" in check(tmp_path / "trace", leaky(), "protect")


def test_the_bpf_engine_makes_no_promise(tmp_path):
    text = check(tmp_path / "trace", leaky(), "protect", engine="bpf")
    assert "no leak was found" not in text and "can hide a leak from the BPF engine" in text


def test_blocks_outside_a_region_are_followed_but_not_reported(tmp_path):
    check(tmp_path / "trace", "--regions", leaky(), "region")


@both_engines
def test_a_cycle_is_called_one(tmp_path, engine):
    assert "lost in a cycle" in check(tmp_path / "trace", leaky(), "cycle", engine=engine)
    assert report(tmp_path / "trace")["cyclic_bytes"] == 2 * 7001
    assert [e["in_cycle"] for e in events(tmp_path / "trace") if "in_cycle" in e] == [True, True]


@both_engines
def test_threads_that_are_busy_at_the_exit_lose_nothing(tmp_path, engine):
    for _ in range(4):
        check(tmp_path / "trace", leaky(), "race", engine=engine)


@both_engines
@pytest.mark.parametrize(
    ("way", "number"),
    [
        ("plain", signal.SIGINT),
        ("once", signal.SIGTERM),
        ("ppoll", signal.SIGPIPE),
        ("abort", signal.SIGABRT),
        ("fault", signal.SIGSEGV),
    ],
)
def test_a_program_that_a_signal_kills_is_checked(tmp_path, engine, way, number):
    options = {"engine": engine, "status": 128 + number, "cwd": tmp_path}
    check(tmp_path / "trace", leaky(), way, int(number), **options)
    assert report(tmp_path / "trace")["processes"][0]["signal"] == number


def test_a_core_dump_shows_the_fault_where_it_happened(tmp_path):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    words = [leaky(), "fault", int(signal.SIGSEGV)]
    check(tmp_path / "trace", *words, status=139, cwd=tmp_path, preexec_fn=allow_cores)
    cores = list(tmp_path.glob("core*"))
    if not cores:
        pytest.skip("this machine does not write core dumps to the working folder")
    shown = run("gdb", "-nx", "-batch", "-ex", "p $_siginfo.si_code", "-ex", "bt", leaky(), *cores)
    assert "$1 = 1\n" in shown.stdout and " die (" in shown.stdout.split("#0")[-1].split("\n")[0]


def test_a_full_trace_says_how_much_was_not_checked(tmp_path):
    source = (
        "#include <stdlib.h>\nint main() { for (int i = 0; i < 99999; i++) malloc(rand() % 99); }"
    )
    words = record_command("auto", tmp_path / "trace", "--leak-check", "--max-size", "64K")
    run(*words, compiled(tmp_path, source, "-w"))
    text = memtrack("report", tmp_path / "trace").stdout
    assert "could not be checked" in text and "--max-size" in text
    assert "no leak was found" not in text
    memtrack("diff", *[tmp_path / "trace"] * 2, "--fail-on", "unreachable>0", status=2)


def test_an_unseen_process_stops_the_promise_and_the_gate(tmp_path):
    static = compiled(tmp_path, "int main() { return !new int; }", "-static")
    words = record_command("preload", tmp_path / "trace", "--leak-check")
    subprocess.run([*words, "sh", "-c", f"{static}; :"], capture_output=True, check=True)
    assert "no leak was found" not in memtrack("report", tmp_path / "trace").stdout
    memtrack("diff", *[tmp_path / "trace"] * 2, "--fail-on", "unreachable>0", status=2)


def test_a_pool_behind_operator_new_may_hold_other_blocks(tmp_path):
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        static void *volatile *pool;
        static size_t used = 1;
        void *operator new(size_t size) {
            if (!pool) pool = (void **)calloc(1, 1 << 16);
            used += size / 8 + 2;
            return (void *)(pool + used - size / 8 - 1);
        }
        void *volatile object;
        __attribute__((noinline)) void hold() { object = new int; pool[0] = malloc(100); }
        int main() { hold(); puts("0"); }"""
    check(tmp_path / "trace", compiled(tmp_path, source))
