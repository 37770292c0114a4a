import itertools

import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture
def save(tmp_path):
    """Saves a Trace under a new name, and returns the path."""
    numbers = itertools.count()
    return lambda trace, **options: trace.save(tmp_path / f"{next(numbers)}.trace", **options)
