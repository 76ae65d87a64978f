"""Typed settings, presets and job files."""
