"""Names that change whenever anything behind them does."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """24 hex digits that stand for `parts`, which must be JSON values."""
    return content_hash(json.dumps(parts, sort_keys=True).encode())


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
