"""CodSpeed's FIFO protocol, spoken here from its description."""

import os
import select
import struct
from contextlib import contextmanager

import pytest
from profiling import (
    NOBODY,
    THROUGH_SUDO,
    needs_root,
    public_folder,
    puppet,
    recorder_words,
)
from support import MEMTRACK, assert_has, memtrack, refusal, report, run

CONTROL, REPLIES = "runner.ctl.fifo", "runner.ack.fifo"


def message(tag, fields=b""):
    return struct.pack("<II", 4 + len(fields), tag) + fields


def string(text):
    return struct.pack("<Q", len(text)) + text


def named(uri):
    return message(0, struct.pack("<i", 1) + string(uri))


START, STOP, ACK, PING, ERROR, WHICH_MODE = map(message, (1, 2, 3, 4, 6, 9))


@contextmanager
def client(folder):
    with open(folder / CONTROL, "wb") as control, open(folder / REPLIES, "rb", 0) as replies:

        def ask(request, wait=True):
            control.write(request)
            control.flush()
            if wait:
                assert select.select([replies], [], [], 30)[0]
                return replies.read(100)

        yield ask


def refusal_for(folder, **options):
    command = ["-o", folder / "refused.trace", "--", "touch", folder / "ran"]
    line = refusal("record", "--codspeed-dir", folder, *command, status=125, **options)
    assert not (folder / "ran").exists() and not (folder / "refused.trace").exists()
    return line


@pytest.mark.parametrize("recorder", ["bpf", "preload", "cpu"])
def test_benchmarks_are_named_after_they_have_run(tmp_path, recorder):
    verb, mode = ("spin", 0) if recorder == "cpu" else ("alloc", 2)
    with puppet(tmp_path, recorder, "--codspeed-dir", tmp_path) as session, client(tmp_path) as ask:
        assert ask(message(8, struct.pack("<Q", 2))) == ask(PING) == ACK
        assert ask(message(5, string(b"codspeed-rust") + string(b"4.0.0"))) == ACK
        assert ask(WHICH_MODE) == message(10, struct.pack("<I", mode))
        for uri, amounts in ((b"lib.rs::sort", [20]), (b"lib.rs::find", [30, 50])):
            for amount in amounts:
                assert ask(START) == ACK
                session(verb, amount)
                assert ask(STOP) == ACK
                session(verb, 100)
            assert ask(message(7, struct.pack("<iIQ", 1, 3, 12345))) == ACK
            assert ask(named(uri)) == ACK
    assert session.errors == ""
    sort, find = (report(session.trace, "--region", f"lib.rs::{n}") for n in ("sort", "find"))
    if recorder == "cpu":
        assert 10 <= sort["samples"] < 60 <= find["samples"] < 160
    else:
        assert_has(sort, allocations=1, allocated_bytes=20)
        assert_has(find, allocations=2, allocated_bytes=80)
    assert not list(tmp_path.glob("*.fifo"))


def test_bad_messages_get_one_error_each_and_the_profile_is_kept(tmp_path):
    bad = [
        STOP,
        struct.pack("<I", 0),
        message(99),
        ACK,
        message(1, b"extra"),
        message(8, struct.pack("<Q", 3)),
        message(7, struct.pack("<iIQ", 1, 4, 0)),
        message(0, struct.pack("<iQ", 1, 2**64 - 1)),
        named(b""),
        named(b"x" * 200000),
        struct.pack("<II", 2**32 - 1, 1),
        START[:6],
    ]
    with puppet(tmp_path, "auto", "--codspeed-dir", tmp_path) as session:
        with client(tmp_path) as ask:
            for request in bad:
                assert (ask(request), ask(PING)) == (ERROR, ACK)
            assert (ask(START), ask(START)) == (ACK, ERROR)
            session("alloc", 10)
            ask(STOP[:5], wait=False)
        session.wait_for_warning("in the middle of a message", 2)
        with client(tmp_path) as ask:
            assert ask(STOP) == ask(named(b"kept")) == ask(START) == ACK
            session("alloc", 20)
    assert session.errors.count("CodSpeed message is refused") == len(bad)
    assert "a benchmark was never stopped" in session.errors
    regions = report(session.trace)["regions"]
    assert [(r["name"], r["allocated_bytes"]) for r in regions] == [("kept", 10), ("unnamed", 20)]


def test_a_reply_that_a_dead_client_left_is_dropped(tmp_path):
    with puppet(tmp_path, "auto", "--codspeed-dir", tmp_path) as session:
        with open(tmp_path / REPLIES, "rb", 0) as replies:
            (tmp_path / CONTROL).write_bytes(WHICH_MODE)
            session.wait_for_warning("did not read its reply")
            assert not select.select([replies], [], [], 0)[0]
        with client(tmp_path) as ask:
            assert ask(PING) == ACK


def test_links_and_other_files_are_refused_and_left_alone(tmp_path):
    os.mkfifo(tmp_path / "target")
    (tmp_path / REPLIES).symlink_to("target")
    assert f"{REPLIES} is a link" in refusal_for(tmp_path)
    assert (tmp_path / REPLIES).is_symlink() and not (tmp_path / CONTROL).exists()
    (tmp_path / CONTROL).write_text("notes")
    assert f"{CONTROL} is not a FIFO" in refusal_for(tmp_path)
    assert (tmp_path / CONTROL).read_text() == "notes"


def test_fifos_are_taken_over_only_once_their_run_has_ended(tmp_path):
    os.mkfifo(tmp_path / CONTROL)
    with open(tmp_path / CONTROL, "r+b", 0):
        assert "another run holds" in refusal_for(tmp_path)
    with puppet(tmp_path, "auto", "--codspeed-dir", tmp_path):
        assert "another run holds" in refusal_for(tmp_path)
        with client(tmp_path) as ask:
            assert ask(PING) == ACK


@needs_root
def test_under_sudo_the_fifos_are_the_invoking_users():
    environment = {**os.environ, **THROUGH_SUDO}
    with public_folder() as folder:
        listing = ["stat", "-c", "%u %a", folder / CONTROL, folder / REPLIES]
        flags = ["--codspeed-dir", folder, "-o", folder / "trace"]
        done = memtrack("record", *flags, "--", *listing, env=environment)
        assert done.stdout == f"{NOBODY} 700\n" * 2
        os.mkfifo(folder / CONTROL)
        assert "belongs to another user (uid 0)" in refusal_for(folder, env=environment)


@needs_root
def test_the_fixed_paths_are_opt_in(tmp_path):
    """In a /tmp of its own, where no real benchmark can be disturbed."""
    if os.system("unshare --mount true"):
        pytest.skip("mount namespaces are not permitted")
    look = 'echo /tmp/*.fifo "$CODSPEED_ENV" "$CODSPEED_RUNNER_MODE"; ls "$CODSPEED_PROFILE_FOLDER"'
    script = f"""exec 3<"$0" && mount -t tmpfs tmpfs /tmp
        for flag in --regions --codspeed; do
            /proc/self/fd/3 {" ".join(recorder_words("cpu"))} $flag -o /tmp/trace -- sh -c "$1"
        done"""
    lines = run("unshare", "--mount", "sh", "-c", script, MEMTRACK, look).stdout.splitlines()
    assert lines[:2] == ["/tmp/*.fifo  ", f"/tmp/{REPLIES} /tmp/{CONTROL} runner walltime"]
