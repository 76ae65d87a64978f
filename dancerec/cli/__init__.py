"""Arguments in, text out. It calls `dancerec.api`, and nothing below that."""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from dancerec import __version__
from dancerec.cli import commands, logs
from dancerec.errors import DancerecError, UsageError
from dancerec.utils.progress import printable

COMMANDS: dict[Callable[..., None], str] = {
    commands.demo: "demo --out runs/demo",
    commands.check: "check clips.csv",
    commands.run: "run videos --out runs/first",
    commands.report: "report runs/first",
    commands.predict: "predict runs/first/model clip.mp4",
    commands.timeline: "timeline zero-shot show.mp4 --html show.html",
    commands.preview: "preview clip.mp4 --out preview.png",
    commands.label: "label runs/first/model s3://archive/videos --out labels",
    commands.evaluate: "evaluate runs/first/model new-videos --out runs/new",
    commands.index: "index archive --out runs/archive",
    commands.search: "search runs/archive clip.mp4 --html hits.html",
    commands.export: "export runs/labels --to elan --out corrections",
    commands.extract: "extract videos --out runs/first --sample 20",
    commands.words_table: "words-table videos --out runs/words",
    commands.weights: "weights --preset paper",
}

app = typer.Typer(
    help="Learns to recognise dances from video and music. Locations may be local or s3://.",
    epilog="\b\nExamples:\n" + "\n".join(f"  dancerec {line}" for line in COMMANDS.values()),
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command, _example in COMMANDS.items():
    app.command(epilog=f"\b\nExample: dancerec {_example}")(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dancerec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Collecting among the many objects that imports make takes a tenth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    logs.show_logs()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="dancerec")
    except DancerecError as error:
        logs.console.print(printable(f"Error: {error}"))
        sys.exit(2 if isinstance(error, UsageError) else 1)
