"""The arguments that several commands share."""

import csv
from typing import Annotated

from typer import Argument, Option

Corpora = Annotated[
    list[str],
    Argument(
        metavar="CORPUS...", help="Folders with one subfolder per class, or CSV or Excel tables."
    ),
]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda or cuda:1. Default: a GPU, if one works.")
]
Dancers = Annotated[
    bool, Option("--dancers", help="Answer for each dancer apart, by their movement alone.")
]
KeptStore = Annotated[
    str | None,
    Option("--store", metavar="STORE", help="Keep the features here, for the next model."),
]
Model = Annotated[
    str, Argument(metavar="MODEL", help="The folder OUT/model that `run` wrote, or zero-shot.")
]
Video = Annotated[str, Argument(metavar="VIDEO", help="A video, sound or skeleton file.")]
Out = Annotated[str, Option("--out", metavar="OUT", help="The folder for the results.")]
Store = Annotated[
    str | None,
    Option("--store", metavar="STORE", help="The folder for features. Default: OUT/features."),
]
Preset = Annotated[
    str | None,
    Option(metavar="NAME", help="The settings to start from: default, quick, small or paper."),
]
Config = Annotated[str | None, Option(metavar="FILE.yaml", help="A job file: settings in YAML.")]
Streams = Annotated[
    str | None,
    Option(
        metavar="a,b",
        help="Which classifiers to combine. "
        "Default: vision,audio,rhythm,whisper,kinematics,movement,xclip.",
    ),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="key=value", help="Change a setting. Repeatable.")
]
Videos = Annotated[
    str | None, Option(metavar="ROOT", help="The folder that holds the files that a table lists.")
]
Classes = Annotated[
    str | None,
    Option(metavar="a,b", help="Use only these classes. `dance` means Kinetics' dance classes."),
]
Sample = Annotated[
    int | None,
    Option(metavar="N", min=1, help="Try N clips, and estimate the time and space for all."),
]
Json = Annotated[bool, Option("--json", help="Print one line of JSON per result.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that dancerec did not write.")
]
Labels = Annotated[
    str | None,
    Option(metavar="a,b", help="The dances that zero-shot chooses from. Default: Kinetics' 15."),
]
UnsureBelow = Annotated[
    float | None,
    Option(
        metavar="P",
        min=0,
        max=1,
        help="Call an answer unsure below this probability. Default: 0.6.",
    ),
]
Window = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How much the model sees at a time. Default: the model's own."),
]
Step = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How far the window moves each time. Default: at most 1."),
]


def split_labels(text: str | None) -> list[str] | None:
    """A label that holds a comma goes in double quotes."""
    return (
        None if text is None else next(csv.reader([" ".join(text.split())], skipinitialspace=True))
    )
