import itertools
import os
import subprocess

import pytest

pytest.register_assert_rewrite("support", "browsing")


@pytest.fixture
def save(tmp_path):
    """Saves a Trace under a new name, and returns the path."""
    numbers = itertools.count()
    return lambda trace, **options: trace.save(tmp_path / f"{next(numbers)}.trace", **options)


@pytest.fixture(scope="session")
def recorder():
    """Skips a test that records where no engine can run."""
    from support import MEMTRACK  # late, so that pytest rewrites its assertions

    if subprocess.run([MEMTRACK, "doctor"], capture_output=True).returncode:
        give_up = pytest.fail if os.environ.get("MEMTRACK_REQUIRE_BPF") == "1" else pytest.skip
        give_up("no engine can record here; see `memtrack doctor`")


@pytest.fixture(autouse=True)
def forget_sudo(monkeypatch):
    """Under sudo, a recorded command could not otherwise enter the tests' folders."""
    for name in ("SUDO_UID", "SUDO_GID", "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)
