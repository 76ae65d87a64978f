"""The jobs. Start reading at `training.run`."""

from dancerec.pipeline.labelling import extract, label, label_segments
from dancerec.pipeline.training import run, words_table

__all__ = ["extract", "label", "label_segments", "run", "words_table"]
