"""Independent random streams from one seed."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 32-bit seed for one purpose, so that no stage's draws depend on another's."""
    digest = hashlib.sha256(repr((int(seed), *map(str, purpose))).encode()).digest()
    return int.from_bytes(digest[:4], "little")
