"""Figures, the report and previews."""
