"""Clusters points by k-means, in batches. Most of its time goes to arithmetic."""

# numpy may be installed or not.
# mypy: no-warn-unused-ignores
import numpy  # type: ignore

random = numpy.random.default_rng(1)
points = random.normal(size=(1_000_000, 8))
centres = points[:16].copy()
for batch in numpy.split(points, 10_000):
    distances = ((batch[:, None, :] - centres) ** 2).sum(axis=2)
    nearest = distances.argmin(axis=1)
    numpy.add.at(centres, nearest, (batch - centres[nearest]) / 100)
