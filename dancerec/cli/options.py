"""The arguments that several commands share."""

import csv
from typing import Annotated, Any

from typer import Argument, Option

from dancerec.config import Settings
from dancerec.job_files import load_settings

Corpus = Annotated[
    str, Argument(metavar="CORPUS", help="A folder with a subfolder a class, a list, or lists.")
]
Model = Annotated[str, Argument(metavar="MODEL", help="A run's OUT/model, or zero-shot.")]
Out = Annotated[str, Option("--out", metavar="OUT", help="Where the results go.")]
Store = Annotated[
    str | None, Option("--store", metavar="STORE", help="The feature store. Default: OUT/features.")
]
Preset = Annotated[str | None, Option(metavar="NAME", help="default, small or paper.")]
Config = Annotated[str | None, Option(metavar="FILE.yaml", help="A job file of settings.")]
Streams = Annotated[
    str | None, Option(metavar="a,b", help=f"Default: {','.join(Settings().streams)}.")
]
Set = Annotated[list[str] | None, Option("--set", metavar="key=value", help="Changes a setting.")]
Videos = Annotated[str | None, Option(metavar="ROOT", help="Where a list's files are.")]
Classes = Annotated[
    str | None, Option(metavar="a,b", help="Only these classes; `dance` for Kinetics' dances.")
]
Sample = Annotated[
    int | None, Option(metavar="N", min=1, help="Try N clips, and project hours and bytes.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, one line each.")]
Labels = Annotated[
    str | None, Option(metavar="a,b", help="For zero-shot. Default: Kinetics' 15 dances.")
]
UnsureBelow = Annotated[
    float | None,
    Option(metavar="P", min=0, max=1, help="The least probability of a sure answer. Default: 0.6."),
]
Window = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How much is judged at a time. Default: the model's own."),
]
Step = Annotated[
    float | None, Option(metavar="SECONDS", help="From one window to the next. Default: up to 1.")
]


def settings_from(
    preset: str | None,
    config: str | None,
    assignments: list[str] | None,
    *,
    videos: str | None = None,
    classes: str | None = None,
    **others: Any,
) -> Settings:
    options = {"corpus.videos": videos, "corpus.classes": classes, **others}
    return load_settings(
        preset=preset,
        job_file=config,
        assignments=assignments or (),
        options={key: value for key, value in options.items() if value is not None},
    )


def split_labels(text: str | None) -> list[str] | None:
    """A label that holds a comma goes in double quotes."""
    return (
        None if text is None else next(csv.reader([" ".join(text.split())], skipinitialspace=True))
    )
