"""The jobs, one per file. Start reading at `train.train`."""
