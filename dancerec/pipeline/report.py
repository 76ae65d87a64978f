"""`report`: a finished run's page, made again from its other files."""

from collections.abc import Mapping, Sequence

from dancerec import storage
from dancerec.config.job_files import parse_job_file
from dancerec.config.settings import Settings
from dancerec.errors import DancerecError
from dancerec.evaluation.report import render_report
from dancerec.pipeline.output_folder import OutputFolder

_INPUTS = ("report.json", "metrics.json", "failures.csv", "config.yaml")


def report(out: str, families: Mapping[str, Sequence[str]] | None) -> str:
    """Returns the page's location. `families` replace those of the run."""
    with OutputFolder.open(out) as folder:
        if not folder.has("report.json"):
            raise DancerecError(f"{out} holds no finished run. `dancerec run` writes one there.")
        folder.require_replaceable("report.html")
        files = {name: folder.read(name) for name in _INPUTS}
        if families is None:
            families = parse_job_file(storage.decode(files["config.yaml"])[0], "config.yaml").get(
                "families"
            )
        try:
            settings = Settings().changed({"families": families or {}})
            page = render_report(out.rpartition("/")[2], files, settings.families)
        except (ValueError, KeyError) as error:
            raise DancerecError(
                f"The results in {out} are damaged ({error}). Run it again."
            ) from None
        folder.commit([("report.html", page)])
        return folder.path("report.html")
