"""Names that change whenever anything behind them does."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """24 hex digits that stand for `parts`, which must be JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
