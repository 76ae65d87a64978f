"""Scoring many candidates on Ray Tune."""

import json
import os
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from ray import tune

from dancerec import storage
from dancerec.distributed.run_storage import run_storage
from dancerec.errors import DancerecError, MissingFile
from dancerec.utils.progress import Progress


def search(
    title: str, evaluate: Callable[[Any], Any], trials: Sequence[Any], folder: str
) -> list[Any]:
    """`evaluate` of each trial. Finished ones are kept in `folder`, and not run again."""
    if len(trials) == 1:  # nothing to share out
        return [evaluate(trials[0])]
    files = {number: storage.join(folder, f"{number}.json") for number in range(len(trials))}
    if due := [number for number, file in files.items() if not _read(file)]:
        runs = storage.join(folder, "tune")  # with any that a killed job has left
        os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        with Progress(title, len(due), "trials") as progress:
            results = tune.Tuner(
                tune.with_parameters(_trial, evaluate=evaluate, trials=trials),
                param_space={"number": tune.grid_search(due)},
                tune_config=tune.TuneConfig(reuse_actors=True),
                run_config=tune.RunConfig(
                    verbose=0,
                    callbacks=[_SaveResults(files, progress)],
                    failure_config=tune.FailureConfig(max_failures=5),
                    **run_storage(storage.join(runs, uuid.uuid4().hex[:12])),
                ),
            ).fit()
        if results.errors:
            raise DancerecError(f"The search failed: {results.errors[0]}")
        storage.remove(runs)
    return [outcome for file in files.values() for outcome in _read(file)]


def _read(file: str) -> list[Any]:
    """The trial's outcome in a list, which is empty unless the file is there and whole."""
    try:
        return [json.loads(storage.read_bytes(file))]
    except (MissingFile, ValueError):
        return []


def _trial(
    config: dict[str, int], evaluate: Callable[[Any], Any], trials: Sequence[Any]
) -> dict[str, Any]:
    return {"outcome": json.dumps(evaluate(trials[config["number"]]))}


class _SaveResults(tune.Callback):
    def __init__(self, files: dict[int, str], progress: Progress) -> None:
        self._files, self._progress = files, progress

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and a progress bar cannot be

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        file = self._files[trial.config["number"]]
        storage.write_bytes(file, result["outcome"].encode())
        self._progress.advance()
