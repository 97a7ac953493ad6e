"""Names for content."""

import hashlib

import msgspec


def digest(*values: object) -> str:
    """128 bits of SHA-256 over canonical JSON, so equal values get equal names everywhere."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]
