"""Extraction and scoring on Ray Data, training on Ray Train, search on Ray Tune."""

import os

# Otherwise any call that outlives `connect` would start a cluster of its own, unguarded.
os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
