"""Names for content."""

import hashlib

import msgspec


def digest(*values: object) -> str:
    """Name some values by their content, in the same way on every machine.

    The name is 128 bits of SHA-256 over their canonical JSON. Release ids depend on it.
    """
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]
