"""Steps a hundred damped springs through time. Most of its time goes to making small arrays."""

# numpy may be installed or not.
# mypy: no-warn-unused-ignores
import numpy  # type: ignore

position, velocity = numpy.random.default_rng(1).normal(size=(2, 100, 3))
path = []
for step in range(100_000):
    velocity = 0.999 * velocity - 0.01 * position
    position = position + 0.01 * velocity
    if step % 5 == 0:
        path.append(position)
