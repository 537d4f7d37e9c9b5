"""The class's seed stays with the instructor. A hand-in's process gets one of its own."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Iterable
from functools import cache

SEED_LIMIT = 2**64


def new_class_seed() -> int:
    return secrets.randbelow(SEED_LIMIT)


def seed_for_code(class_seed: int, sources: Iterable[str]) -> int:
    """The same for the same code. `sources` must be all the code that could get to see it."""
    signature = hmac.digest(_key(class_seed), json.dumps(list(sources)).encode(), "sha256")
    return int.from_bytes(signature[:4])


@cache
def _key(class_seed: int) -> bytes:
    # Slow on purpose: a student who knows their own seed could try every short class seed.
    return hashlib.scrypt(str(class_seed).encode(), salt=b"batch-clinic", n=2**14, r=8, p=1)
