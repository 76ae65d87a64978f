"""Classifiers on fixed vectors, which the streams and the fusion share."""
