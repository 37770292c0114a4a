"""`memtrack top`, in a pipe and on a terminal."""

import re
import shlex
import subprocess

import pytest
from profiling import program, recorder_words
from recording import wait_until
from support import MEMTRACK, MIB, cpu_profile, hostile, memtrack, refusal, run
from tracefile import HEAP, RSS, STACKS, Trace


def started():
    trace = Trace(HEAP | STACKS | RSS, argv=["server"])
    trace.alloc(8 * MIB, "main:1 load_table:2")
    trace.event("rss", 9 * MIB, MIB, 0)
    trace.at(1)
    trace.alloc(1024, "main:3 serve:4 remember:5")
    return trace


def carry_on(trace, path, second):
    """Appends a second in which one function gains 1 MiB and another churns 20."""
    size = len(trace.data)
    trace.at(second)
    trace.alloc(MIB, "main:3 serve:4 remember:5")
    trace.free(trace.alloc(20 * MIB, "main:3 serve:6 render:7"))
    trace.flush()
    with path.open("ab", buffering=0) as file:
        file.write(trace.data[size:])


def names(screen):
    return re.findall(r"/s  (\w+)", screen)


def test_a_finished_trace_gives_one_table(save):
    text = memtrack("top", save(started())).stdout
    assert "ended: server\nHeap 8.00 MiB (peak 8.00 MiB)   RSS 10.0 MiB   2 allocations\n" in text
    assert re.search(r"\n +8.00 MiB +\+8.00 MiB +8.00 MiB/s +\S+  load_table  app.c\n", text)
    assert text.count("Heap") == 1


def test_a_pipe_gets_tables_as_the_trace_grows(save):
    trace = started()
    path = save(trace, ending=None)
    command = [MEMTRACK, "top", "--sort", "growth", "--interval", "20ms", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as top:
        assert any("load_table" in line for line in top.stdout)
        carry_on(trace, path, 2)
        assert any(re.match(r" +1.00 MiB +\+1.00 MiB .*remember", line) for line in top.stdout)
        size = len(trace.data)
        with path.open("ab", buffering=0) as file:
            file.write(trace.save(path.with_suffix(".whole")).read_bytes()[size:])
        assert "ended" in top.stdout.read()
    assert top.returncode == 0


def test_users_text_stays_text(save):
    assert "\033" not in memtrack("top", save(hostile())).stdout


def test_mistakes_are_refused(save):
    path = save(started())
    assert "one thing" in refusal("top")
    assert "one thing" in refusal("top", path, "--pid", 999999999)
    assert "one thing" in refusal("top", path, "--sample", "1M")
    assert "live|growth|rate" in refusal("top", path, "--sort", "size")
    assert "positive time" in refusal("top", path, "--interval", "0")
    assert "no metric 'live'" in refusal("top", save(cpu_profile(hot=1)))


def test_a_command_is_recorded_and_its_status_kept(recorder):
    text = memtrack("top", "--", program("service"), 100).stdout
    assert names(text.split("At ")[-1])[:2] == ["load_table", "cache_put"]
    memtrack("top", "--", "bash", "-c", "exit 3", status=3)
    assert "not found" in refusal("top", "--", "/absent", status=127)


class Terminal:
    def __init__(self, socket):
        self.tmux = ["tmux", "-u", "-f", "/dev/null", "-S", socket]

    def start(self, *arguments):
        line = shlex.join(map(str, [MEMTRACK, "top", *arguments])) + "; echo status $?; read _"
        run(*self.tmux, "new-session", "-d", "-x", 100, "-y", 24, line)

    def press(self, *keys):
        run(*self.tmux, "send-keys", *keys)

    def screen(self):
        return run(*self.tmux, "capture-pane", "-p").stdout

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.screen(), re.S)).string


@pytest.fixture
def terminal(tmp_path):
    made = Terminal(tmp_path / "tmux")
    yield made
    subprocess.run([*made.tmux, "kill-server"])


def test_the_keys_sort_open_stacks_pause_and_quit(save, terminal):
    trace = started()
    path = save(trace, ending=None)
    terminal.start("--interval", "100ms", path)
    terminal.wait_for(r"Heap 8.00 MiB.*RSS 10.0 MiB.*load_table.*remember.*q quit")
    carry_on(trace, path, 2)
    terminal.wait_for(r"Heap 9.00 MiB.*q quit")

    terminal.press("p")
    terminal.wait_for("paused")
    carry_on(trace, path, 3)
    terminal.press("Down", "Enter")
    screen = terminal.wait_for(r"Stacks of remember.*serve  app.c:4\n +main  app.c:3")
    assert "Heap 9.00 MiB" in screen
    terminal.press("Enter", "p")
    terminal.wait_for(r"Heap 10.0 MiB.*function.*load_table")
    run(*terminal.tmux, "resize-window", "-x", 30, "-y", 4)
    terminal.press("q")
    terminal.wait_for("status 0")


def test_the_keys_choose_the_order(save, terminal):
    trace = started()
    path = save(trace, ending=None)
    carry_on(trace, path, 2)
    terminal.start(trace.save(path))
    assert names(terminal.wait_for("By live.*q quit")) == ["load_table", "remember", "render"]
    terminal.press("r")
    terminal.wait_for("By allocation rate.*render.*load_table.*remember")
    terminal.press("g")
    terminal.wait_for("By growth.*load_table.*remember.*render")


def test_quitting_leaves_an_attached_process_running(terminal):
    recorder_words("bpf")
    with subprocess.Popen([program("service"), "200000"], stdout=subprocess.PIPE) as service:
        try:
            service.stdout.readline()
            terminal.start("--interval", "200ms", "--engine", "bpf", "--pid", service.pid)
            terminal.wait_for(r"since attaching.*leak_session")
            terminal.press("q")
            terminal.wait_for("status 0")
            assert service.poll() is None
        finally:
            service.kill()


def test_a_commands_output_is_kept_off_the_screen_until_the_end(terminal, recorder):
    terminal.start("--interval", "200ms", "--", program("service"), 200000)
    assert "ready" not in terminal.wait_for("leak_session")
    terminal.press("q")
    terminal.wait_for("ready.*status 0")
