import os

import pytest

ROWS = int(os.environ.get("ROWS", "2000"))


def test_import():
    assert bytearray(40 << 20)


@pytest.mark.memtrack_limit("8MiB")
def test_report():
    assert [bytearray(1024) for _ in range(ROWS)]
