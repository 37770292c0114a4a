"""The views on traces of real runs."""

import io
import os
import pwd
import tempfile
from pathlib import Path

import msgpack
import pytest
import zstandard
from support import DATA, MIB, memtrack, refusal, report, run

pytestmark = pytest.mark.usefixtures("recorder")


def build(folder, *flags):
    folder.mkdir(exist_ok=True)
    run("cc", "-g", *flags, DATA / "cache.c", "-o", folder / "cache")
    return folder / "cache"


def record(program, name):
    memtrack("record", "-o", program.with_name(name), "--", program)
    return program.with_name(name)


def test_a_regression_between_builds_is_named(tmp_path):
    base = record(build(tmp_path / "base"), "trace")
    head = record(build(tmp_path / "head", "-DREGRESSED"), "trace")
    text = memtrack("diff", base, head, "--fail-on", "peak>=1MiB", status=1).stdout
    assert "+2.00 MiB" in text and "grow_cache" in text and "load_settings" not in text


def test_two_runs_of_one_build_do_not_differ(tmp_path):
    program = build(tmp_path)
    paths = record(program, "first"), record(program, "second")
    assert "No differences" in memtrack("diff", *paths, "--fail-on", "peak>0").stdout


def test_a_trace_outlives_its_program(tmp_path):
    program = build(tmp_path)
    path = record(program, "trace")
    before = memtrack("report", path).stdout
    program.unlink()
    assert memtrack("report", path).stdout == before
    assert "grow_cache" in before and "cache.c:" in before
    assert report(path, "--function", "grow_cache")["peak_bytes"] == 4096


def track(command, folder, status=0, **variables):
    environment = {**os.environ, **variables}
    done = memtrack("track", f"echo $$; {command}", "-o", folder, status=status, env=environment)
    artifact = folder / f"{int(done.stdout)}.MemtrackArtifact.msgpack"
    assert list(folder.iterdir()) == [artifact]
    stream = zstandard.ZstdDecompressor().stream_reader(
        io.BytesIO(artifact.read_bytes()), read_across_frames=True
    )
    return list(msgpack.Unpacker(stream))


def test_track_writes_the_artifact_and_keeps_the_status(tmp_path):
    program = build(tmp_path, "-DREGRESSED")
    events = track(f"{program}; exit 3", tmp_path / "new/folder", status=3)
    assert [e["type"] for e in events if e.get("size") == 2 * MIB + 4096] == ["Malloc"]
    assert {e["type"] for e in events} <= {"Malloc", "Calloc", "AlignedAlloc", "Realloc", "Free"}


def test_track_follows_its_variables(tmp_path):
    events = track(
        "/bin/true; exit 0",
        tmp_path,
        CODSPEED_MEMTRACK_TRACK_PHYSICAL="1",
        CODSPEED_MEMTRACK_TRACK_ALLOCATORS="0",
    )
    assert {event["type"] for event in events} - {"Rmap"} == {"Rss", "Fork", "Exec", "Exit"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")
def test_track_under_sudo_acts_as_the_invoking_user():
    user = pwd.getpwnam("nobody")
    sudo = dict(SUDO_UID=str(user.pw_uid), SUDO_GID=str(user.pw_gid), SUDO_USER=user.pw_name)
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, user.pw_uid, user.pw_gid)
        track(f"[ $(id -u) = {user.pw_uid} ]", Path(home, "out"), **sudo)
        assert {path.stat().st_uid for path in Path(home).rglob("*")} == {user.pw_uid}


def test_track_refuses_before_running_anything(tmp_path):
    assert "--regions" in refusal("track", "--ipc-server", "name", "echo ran", status=125)
    (tmp_path / "file").touch()
    assert "cannot write" in refusal("track", "echo ran", "-o", tmp_path / "file", status=125)
