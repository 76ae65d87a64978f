"""Arguments in, text out. Each command imports what it needs, so that `--help` is instant."""

import sys
from collections.abc import Callable

import typer

from dancerec import progress
from dancerec.cli import corpora, files
from dancerec.errors import DancerecError, UsageError

COMMANDS: dict[Callable[..., None], str] = {
    corpora.demo: "demo --out runs/demo",
    corpora.check: "check clips.csv",
    corpora.run: "run videos --out runs/first",
    files.report: "report runs/first",
    files.predict: "predict runs/first/model clip.mp4",
    files.timeline: "timeline zero-shot show.mp4 --html show.html",
    files.preview: "preview clip.mp4 --out preview.png",
    corpora.label: "label runs/first/model s3://archive/videos --out labels",
    corpora.extract: "extract videos --out runs/first --sample 20",
    corpora.words_table: "words-table videos --out runs/words",
    files.weights: "weights --preset paper",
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


def main() -> None:
    progress.show_logs()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="dancerec")
    except DancerecError as error:
        progress.console.print(progress.printable(f"Error: {error}"))
        sys.exit(2 if isinstance(error, UsageError) else 1)
