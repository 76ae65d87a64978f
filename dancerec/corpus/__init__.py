"""Folders and tables -> a manifest of clips, with their groups and splits."""
