"""The real returns of each setting."""

from dataclasses import astuple
from typing import Any

import numpy as np

from goodpolicy.kernels.jit import Floats
from goodpolicy.learners.parametric.config import PARAMETRIC
from goodpolicy.learners.parametric.surrogate import Samples
from goodpolicy.problem.moments import RunningMoments

NO_SEED_GROUP = -1


class ReturnHistory:
    """Keeps at most `max_row_count` rows, one for each setting and seed group, in the order of their last episode."""

    def __init__(self) -> None:
        self._rows: dict[tuple[bytes, int], RunningMoments] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add_return(self, point: Floats, seed_group: int, total: float) -> None:
        key = point.tobytes(), seed_group
        moments = self._rows[key] = self._rows.pop(key, RunningMoments())
        moments.add(total)
        if len(self._rows) > PARAMETRIC.max_row_count:
            # The oldest rows cover the whole space, and the newest are near the best settings.
            quarter = len(self._rows) // 4
            del self._rows[min(list(self._rows)[quarter : 2 * quarter], key=lambda key: self._rows[key].count)]

    def list_keys(self) -> list[tuple[bytes, int]]:
        """Return the point's bytes and the seed group of each row."""
        return list(self._rows)

    def contains(self, point: Floats) -> bool:
        return any(key == point.tobytes() for key, _ in self._rows)

    def get_moments(self, point: Floats) -> RunningMoments:
        """Return the moments of the episodes at `point` that had a seed of their own."""
        return self._rows.get((point.tobytes(), NO_SEED_GROUP)) or RunningMoments()

    def build_samples(self) -> Samples:
        counts, means, squared_deviation_sums = np.array(list(map(astuple, self._rows.values()))).T
        points = np.array([np.frombuffer(point) for point, _ in self._rows])
        return Samples(points, means, counts, squared_deviation_sums, np.array([group for _, group in self._rows]))

    def snapshot(self) -> dict[str, Any] | None:
        return self.build_samples()._asdict() if self._rows else None

    def restore(self, state: dict[str, Any] | None) -> None:
        for point, mean, count, squared_deviation_sum, group in zip(*Samples(**state), strict=True) if state else ():
            self._rows[point.tobytes(), int(group)] = RunningMoments(int(count), mean, squared_deviation_sum)
