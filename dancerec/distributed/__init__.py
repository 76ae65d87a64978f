"""Everything that touches Ray: Data for clips, Train for networks and Tune for searches."""
