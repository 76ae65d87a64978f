"""Labelled features -> fitted streams and their fusion."""
