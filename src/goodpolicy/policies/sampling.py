"""Random streams for policies that sample their actions from PyTorch's global generator."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_GENERATOR_LOCK = threading.RLock()


class TorchStream:
    """A stream that depends on `seed` alone. Loading a checkpoint reseeds the global generator with a constant."""

    def __init__(self, seed: int) -> None:
        self._torch = sys.modules["torch"]
        # Hashed, because the environment may pass the same seed to PyTorch.
        stream_seed = int(np.random.SeedSequence(int(seed)).generate_state(1)[0])
        self._state = self._torch.Generator().manual_seed(stream_seed).get_state()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Let the global CPU generator draw from this stream, and then restore it."""
        with _GENERATOR_LOCK:
            outer_state = self._torch.get_rng_state()
            self._torch.set_rng_state(self._state)
            try:
                yield
            finally:
                self._state = self._torch.get_rng_state()
                self._torch.set_rng_state(outer_state)
