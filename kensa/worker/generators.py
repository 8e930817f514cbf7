"""Random generators in a forked trial behave as they would in a fresh process.

One that the user seeded repeats in every trial. Any other differs, or it would hide flakiness.
"""

import random
import sys
import weakref
from typing import Any

# numpy draws 128 bits from the system. A seed that a person chose is far shorter.
_LONGEST_CHOSEN_SEED = 1 << 64


class Generators:
    """Made before any of the user's code is imported, to see what that code seeds."""

    def __init__(self) -> None:
        self._unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
        self._global_is_seeded = False
        self._global_state: tuple[Any, ...] | None = None
        self._numpy: list[Any] = []
        seed_global, seed_instance = self._originals = random.seed, random.Random.seed

        def note_global(a: Any = None, version: int = 2) -> None:
            self._global_is_seeded = a is not None
            seed_global(a, version)

        def note_instance(generator: random.Random, /, a: Any = None, version: int = 2) -> None:
            if type(generator).__hash__ is not None:
                (self._unseeded.add if a is None else self._unseeded.discard)(generator)
            seed_instance(generator, a, version)

        random.seed = note_global
        random.Random.seed = note_instance  # type: ignore[assignment, method-assign]

    def settle(self, objects: list[object]) -> None:
        """Call once the evals are imported."""
        random.seed, random.Random.seed = self._originals  # type: ignore[method-assign]
        self._global_state = random.getstate() if self._global_is_seeded else None
        if numpy_random := sys.modules.get("numpy.random"):
            base = numpy_random.BitGenerator
            generators = (each for each in objects if issubclass(type(each), base))
            self._numpy = [each for each in generators if _drew_system_entropy(each)]

    def refresh_after_fork(self) -> None:
        if self._global_state:  # Python reseeds its global generator in every child.
            random.setstate(self._global_state)
        for generator in list(self._unseeded):
            generator.seed()
        for bits in self._numpy:
            bits.state = type(bits)().state


def _drew_system_entropy(bits: Any) -> bool:
    entropy = getattr(bits._seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy > _LONGEST_CHOSEN_SEED
