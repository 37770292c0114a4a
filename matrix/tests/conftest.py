import subprocess
import sys
from pathlib import Path

import pytest

MATRIX = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(MATRIX))


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: boots VMs that ./dev test has no time for")


@pytest.fixture
def matrix(tmp_path):
    """Runs one of the matrix's commands in the test's folder, and checks its status."""

    def run(command, *words, status=0, **options):
        words = [MATRIX / command, *map(str, words)]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
