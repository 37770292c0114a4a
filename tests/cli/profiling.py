"""For the tests that record real programs with regions, or with perf."""

import functools
import os
import select
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import MEMTRACK, REPO, run

RECORDERS = {
    "auto": ["record"],
    "bpf": ["record", "--engine", "bpf"],
    "preload": ["record", "--engine", "preload"],
    "cpu": ["cpu"],
}
NOBODY = 65534
THROUGH_SUDO = {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY), "SUDO_USER": "nobody"}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing users needs root")

# As conftest.py does for each test, but in time for the profiles that several tests share.
os.environ.pop("SUDO_UID", None)


@functools.cache
def shared_folder():
    """One that every user may read, which lasts as long as the tests."""
    folder = tempfile.TemporaryDirectory()
    os.chmod(folder.name, 0o755)
    return folder


@functools.cache
def program(name, *flags):
    path = Path(shared_folder().name, name + "".join(flags))
    source = Path(__file__).parent / "programs" / f"{name}.c"
    run("cc", "-O2", "-g", "-fomit-frame-pointer", *flags, f"-I{REPO}/include", source, "-o", path)
    return path


@functools.cache
def public_memtrack():
    """A copy that another user can reach."""
    return shutil.copy(MEMTRACK, shared_folder().name)


@contextmanager
def public_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


@functools.cache
def obstacle(recorder):
    command = [MEMTRACK, *RECORDERS[recorder], "-o", os.devnull, "--", "sh", "-c", ":"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.stderr if done.returncode else None


def recorder_words(recorder):
    """Only a lack of privileges is a reason to skip, and root has none to lack."""
    required = recorder == "bpf" and os.environ.get("MEMTRACK_REQUIRE_BPF") == "1"
    if os.geteuid() != 0 and not required and "sudo" in (obstacle(recorder) or ""):
        pytest.skip(obstacle(recorder))
    return RECORDERS[recorder]


class Puppet:
    """A recording of programs/puppet.c, which the test steers."""

    def __init__(self, process, trace):
        self.process, self.trace, self.errors = process, trace, ""
        self.socket = process.stdout.readline().strip()

    def __call__(self, verb, argument):
        print(verb, argument, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def wait_for_warning(self, text, count=1):
        while self.errors.count(text) < count:
            assert select.select([self.process.stderr], [], [], 30)[0], self.errors
            more = os.read(self.process.stderr.fileno(), 4096)
            assert more, self.errors
            self.errors += more.decode()

    def region(self, name, verb, argument):
        assert self("start", name) == 0
        result = self(verb, argument)
        assert self("stop", name) == 0
        return result


@contextmanager
def puppet(folder, recorder, *flags, status=0, **options):
    trace = folder / "puppet.trace"
    command = [MEMTRACK, *recorder_words(recorder), *flags, "-o", trace, "--", program("puppet")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        try:
            session = Puppet(process, trace)
            yield session
            session.errors += process.communicate(timeout=60)[1]
            assert process.returncode == status, session.errors
        finally:
            process.kill()
