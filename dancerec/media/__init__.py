"""A file -> frames by timestamp, and samples."""
