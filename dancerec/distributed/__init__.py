"""Extraction and scoring on Ray Data, training on Ray Train, search on Ray Tune."""
