"""Legal programs that the in-process engine could harm, and programs that could harm it."""

import os
import platform
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from profiling import NOBODY, needs_root, program, public_folder
from recording import (
    attached,
    compiled,
    echoing,
    record_command,
    sizes,
    status_of,
    take,
    traces_siblings,
    wait_until,
    worker,
)
from support import events, functions, refusal, report, run

pytestmark = traces_siblings

ECHO = """#include <cstdio>
    #include <cstdlib>
    #include <unistd.h>
    static void echo(void (*act)(size_t) = [](size_t size) { malloc(size); }) {
        setvbuf(stdout, nullptr, _IONBF, 0);
        printf("started %d\\n", getpid());
        for (size_t size; scanf("%zu", &size) == 1; printf("took %zu\\n", size)) act(size);
    }
    """


def echoer(folder, source):
    return compiled(folder, ECHO + source, "-fno-builtin", "-w")


def finish(target):
    target.stdin.close()
    assert target.wait(timeout=60) == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="arm64 has no trap flag")
@pytest.mark.parametrize("flags", [[], ["--sample", "1M"]], ids=["exact", "sampled"])
def test_threads_may_be_at_any_instruction_of_an_entry_or_a_trampoline(tmp_path, flags):
    with echoing([program("parked", "-pthread", "-fno-builtin", "-mno-red-zone")]) as target:
        take(target, 1)
        with attached("preload", tmp_path / "trace", "--pid", target.pid, *flags):
            take(target, 2)
            take(target, 3)
        with attached("preload", tmp_path / "trace", "--pid", target.pid):
            pass
        take(target, 4)
        finish(target)


def test_an_exception_that_began_before_a_detach_is_caught(tmp_path):
    source = """#include <new>
        int main() {
            std::set_new_handler([] { echo([](size_t) { throw std::bad_alloc(); }); });
            echo([](size_t size) { try { operator new[](size); } catch (std::bad_alloc &) {} });
        }"""
    with echoing([echoer(tmp_path, source)]) as target:
        with attached("preload", tmp_path / "trace", "--pid", target.pid):
            print(1 << 60, file=target.stdin, flush=True)
            assert target.stdout.readline().startswith("started")
        take(target, 1 << 60)
        finish(target)


def test_blocked_threads_are_not_woken(tmp_path):
    source = """#include <sys/epoll.h>
        #include <sys/socket.h>
        #include <thread>
        int main() {
            static int ends[2];
            static char bytes[1 << 20];
            socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
            std::thread([] { send(ends[0], bytes, sizeof(bytes), 0); }).detach();
            std::thread([] { recv(ends[0], bytes, 9, MSG_WAITALL); }).detach();
            std::thread([] { epoll_wait(epoll_create(1), (epoll_event *)bytes, 1, 1e6); }).detach();
            echo();
        }"""
    with echoing([echoer(tmp_path, source)]) as target:
        others = set(os.listdir(f"/proc/{target.pid}/task")) - {str(target.pid)}
        for tid, call in ((tid, Path(f"/proc/{tid}/syscall")) for tid in others):
            wait_until(
                lambda t=tid, c=call: "S" in status_of(t)["State"] and c.read_text()[0] != "r"
            )
        before = [status_of(tid)["voluntary_ctxt_switches"] for tid in others]
        with attached("preload", tmp_path / "trace", "--pid", target.pid):
            take(target, 111)
        assert [status_of(tid)["voluntary_ctxt_switches"] for tid in others] == before
    assert len(others) == 3 and sizes(tmp_path / "trace")[-1] == 111


@pytest.mark.parametrize("kind", ["SOCK_DGRAM", "SOCK_STREAM"])
def test_the_only_thread_still_gets_all_the_messages_that_it_waits_for(tmp_path, kind):
    source = """#include <sys/socket.h>
        int main() {
            int ends[2];
            char byte;
            iovec piece = {&byte, 1};
            mmsghdr messages[3] = {};
            for (mmsghdr &message : messages) message.msg_hdr = {nullptr, 0, &piece, 1};
            socketpair(AF_UNIX, KIND, 0, ends);
            send(ends[1], "a", 1, 0);
            if (!fork()) _exit(read(0, &byte, 1) + write(ends[1], "b", 1) + write(ends[1], "c", 1));
            dprintf(1, "started 0\\n");
            int count = recvmmsg(ends[0], messages, 3, 0, nullptr), error = -1;
            socklen_t size = sizeof(error);
            getsockopt(ends[0], SOL_SOCKET, SO_ERROR, &error, &size);
            printf("%d messages, error %d\\n", count, error);
        }""".replace("KIND", kind)
    with echoing([echoer(tmp_path, source)]) as target:
        wait_until(lambda: status_of(target.pid)["State"].startswith("S"))
        with attached("preload", tmp_path / "trace", "--pid", target.pid):
            pass
        print(file=target.stdin, flush=True)
        assert target.stdout.readline() == "3 messages, error 0\n"


def test_a_process_that_cannot_stop_is_refused_and_goes_on_later(tmp_path):
    source = """int main() {
            char byte;
            if (!vfork()) _exit(dprintf(1, "started 0\\n") + read(0, &byte, 1));
            echo();
        }"""
    with echoing([echoer(tmp_path, source)]) as target:
        wait_until(lambda: status_of(target.pid)["State"].startswith("D"))
        flags = ["--engine", "preload", "-o", tmp_path / "trace", "--pid", target.pid]
        assert "cannot interrupt" in refusal("record", *flags, status=125)
        print(file=target.stdin, flush=True)
        assert target.stdout.readline().startswith("started")
        take(target, 111)


def test_a_suspended_recorder_costs_counted_events_and_holds_nobody(tmp_path):
    source = "int main() { echo([](size_t count) { while (count--) free(malloc(8)); }); }"
    with echoing([echoer(tmp_path, source)]) as target:
        command = record_command("preload", tmp_path / "trace", "--pid", target.pid)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
            assert "attached" in recorder.stderr.readline()
            take(target, 1)
            recorder.send_signal(signal.SIGSTOP)
            try:
                take(target, 1_000_000)
            finally:
                recorder.send_signal(signal.SIGCONT)
                recorder.send_signal(signal.SIGINT)
            assert "lost" in recorder.stderr.read()
    assert not report(tmp_path / "trace")["complete"]


def test_a_service_that_forbids_writable_code_is_recorded(tmp_path):
    source = """#include <sys/prctl.h>
        int main() {
            enum { PR_SET_MDWE_ = 65, REFUSE_EXEC_GAIN = 1 };
            if (!getuid() && setuid(65534)) return 1;
            prctl(PR_SET_MDWE_, REFUSE_EXEC_GAIN, 0, 0, 0); // Linux 6.3 and later
            echo();
        }"""
    with echoing([echoer(tmp_path, source)]) as target:
        with attached("preload", tmp_path / "trace", "--pid", target.pid):
            take(target, 111)
    assert sizes(tmp_path / "trace")[-1] == 111


def test_a_leak_check_leaves_the_pattern_that_the_allocator_fills_blocks_with(tmp_path):
    source = """#include <malloc.h>
        int main() {
            mallopt(M_PERTURB, 0x5a);
            for (size_t size = 2000; size < 200000; size += size / 3) {
                unsigned char *block = (unsigned char *)malloc(size);
                for (size_t i = 0; i < size; i++)
                    if (block[i] != 0xa5) return 1;
                free(block);
            }
        }"""
    run(*record_command("preload", tmp_path / "trace", "--leak-check", echoer(tmp_path, source)))


def test_a_program_with_an_audit_library_starts(tmp_path):
    source = 'extern "C" unsigned la_version(unsigned version) { return version; }'
    audit = compiled(tmp_path, source, "-shared", "-fPIC").rename(tmp_path / "audit.so")
    command = ["env", f"LD_AUDIT={audit}", echoer(tmp_path, "int main() { malloc(111); }")]
    run(*record_command("preload", tmp_path / "trace", *command))
    assert sizes(tmp_path / "trace")[-1] == 111


@pytest.mark.parametrize("flags", [[], ["--sample", "4K"]], ids=["exact", "sampled"])
def test_loading_and_spawning_again_and_again_takes_no_more_memory(tmp_path, flags):
    source = """#include <dlfcn.h>
        #include <spawn.h>
        #include <sys/wait.h>
        int main(int, char **argv) {
            static char *plugin = argv[1], *words[] = {(char *)"true", nullptr};
            echo([](size_t count) {
                for (pid_t child; count--; waitpid(child, nullptr, 0))
                    if (dlclose(dlopen(plugin, RTLD_NOW))) _exit(1);
                    else posix_spawn(&child, "/bin/true", nullptr, nullptr, words, words + 1);
            });
        }"""
    own_new = "#include <cstdlib>\nvoid *operator new(size_t n) { return malloc(n ? n : 1); }"
    plugin = compiled(tmp_path, own_new, "-shared", "-fPIC").rename(tmp_path / "plugin.so")
    command = record_command("preload", tmp_path / "trace", *flags, echoer(tmp_path, source))
    with echoing([*command, plugin]) as recorder:
        take(recorder, 5)
        before = status_of(recorder.worker_pid)["VmExe"], status_of(recorder.worker_pid)["VmLib"]
        data = int(status_of(recorder.worker_pid)["VmData"].split()[0])
        take(recorder, 100)
        after = status_of(recorder.worker_pid)
        assert (after["VmExe"], after["VmLib"]) == before
        assert int(after["VmData"].split()[0]) - data < 4 * 100


SECOND_FILES = {
    "debug-link": """c++ -g -O2 program.cc -o program && objcopy --only-keep-debug program second &&
        strip -g program && objcopy --add-gnu-debuglink=second program""",
    "dwo": "c++ -g -O2 -gsplit-dwarf -c program.cc -o second.o && c++ second.o -o program",
    "dwz": "c++ -g -O2 program.cc -o program && cp program twin && dwz -m $PWD/second program twin",
}
second_files = pytest.mark.parametrize("kind", SECOND_FILES)


def build_with_second_file(folder, kind):
    """Returns a program, and the file that it names, which alone has the name `inlined`."""
    source = """static void *volatile kept;
        extern "C" inline __attribute__((always_inline)) void inlined(size_t size) {
            kept = malloc(size);
        }
        int main() { echo([](size_t size) { inlined(size); }); }"""
    (folder / "program.cc").write_text(ECHO + source)
    run("sh", "-c", SECOND_FILES[kind], cwd=folder)
    return folder / "program", next(path for path in folder.glob("second*") if path.suffix != ".o")


def functions_of_block(trace):
    return functions(next(event for event in events(trace) if event.get("size") == 111))


@needs_root
@second_files
def test_a_file_is_opened_with_the_rights_of_the_process_that_names_it(tmp_path, kind):
    with public_folder() as folder:
        linked, second = build_with_second_file(folder, kind)
        os.chown(second, 0, 4242)
        second.chmod(0o640)
        for groups in ([], [7, 4242]):
            with echoing([linked], user=NOBODY, group=NOBODY, extra_groups=groups) as target:
                with attached("preload", tmp_path / "trace", "--pid", target.pid):
                    take(target, 111)
            assert ("inlined" in functions_of_block(tmp_path / "trace")) == bool(groups)


@needs_root
@pytest.mark.parametrize(
    "wrapper",
    [[], ["setpriv", "--bounding-set=-sys_admin,-checkpoint_restore"]],
    ids=["root", "no-map-files"],
)
def test_a_service_that_dropped_root_has_names_from_a_library_that_only_root_may_read(
    tmp_path, wrapper
):
    source = """#include <cstdlib>
        static void *hidden(size_t size) { return malloc(size); }
        void exported(size_t size) { hidden(size); }"""
    library = compiled(tmp_path, source, "-shared", "-fPIC").rename(tmp_path / "private.so")
    library.chmod(0o700)
    source = "void exported(size_t); int main() { if (!setuid(65534)) echo(exported); }"
    service = compiled(tmp_path, ECHO + source, "-w", "-Wl,--no-as-needed", library)
    with echoing([service]) as target:
        command = record_command("preload", tmp_path / "trace", "--pid", target.pid)
        with subprocess.Popen([*wrapper, *command], stderr=subprocess.PIPE, text=True) as recorder:
            assert "attached" in recorder.stderr.readline()
            take(target, 111)
            recorder.send_signal(signal.SIGINT)
            assert recorder.wait(timeout=60) == 0
    assert functions_of_block(tmp_path / "trace")[0] == "hidden"


@second_files
def test_a_debug_file_that_is_a_fifo_is_not_opened(tmp_path, kind):
    linked, fifo = build_with_second_file(tmp_path, kind)
    fifo.unlink()
    os.mkfifo(fifo)
    # This ends as soon as anything opens the other end.
    with subprocess.Popen(["sh", "-c", 'echo; : >"$0"', fifo], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        run(*record_command("preload", tmp_path / "trace", linked), input="111\n")
        was_opened = writer.poll() is not None
        writer.kill()
    assert not was_opened


def test_idle_connections_keep_no_process_out(tmp_path):
    script = 'echo started $$; read line; exec "$0"'
    command = record_command("preload", tmp_path / "trace", "sh", "-c", script, worker())
    with echoing(["prlimit", "--nofile=300:300", *command]) as recorder:
        variables = Path(f"/proc/{recorder.worker_pid}/environ").read_text().split("\0")
        name = next(text.split("=")[1] for text in variables if "=memtrack-" in text)
        connections = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(400)]
        for connection in connections:
            connection.connect("\0" + name)
        print(file=recorder.stdin, flush=True)
        assert recorder.stdout.readline().startswith("started")
        take(recorder, 111)
        finish(recorder)
    assert sizes(tmp_path / "trace")[-1] == 111


def test_no_process_can_write_the_page_that_controls_the_others(tmp_path):
    source = """#include <cstring>
        #include <sys/mman.h>
        int main() {
            char line[512], *start;
            FILE *maps = fopen("/proc/self/maps", "r");
            while (fgets(line, sizeof(line), maps))
                if (strstr(line, "memtrack") && strstr(line, "r--s") && sscanf(line, "%p", &start))
                    return !mprotect(start, 1, PROT_WRITE);
            return 2;
        }"""
    run(*record_command("preload", tmp_path / "trace", echoer(tmp_path, source)))
