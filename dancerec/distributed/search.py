"""Judging many candidates on Ray Tune."""

import json
import os
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from ray import tune

from dancerec import storage
from dancerec.distributed.connection import ray_storage
from dancerec.errors import DancerecError
from dancerec.progress import Progress


def search(
    title: str, judge: Callable[[Any], Any], trials: Sequence[Any], folder: str
) -> list[Any]:
    """`judge` of each trial. Finished ones are kept in `folder`, and not run again."""
    if len(trials) == 1:  # nothing to share out
        return [judge(trials[0])]
    receipts = {number: storage.join(folder, f"{number}.json") for number in range(len(trials))}
    finished = storage.stat_many(receipts.values())
    if due := [number for number, receipt in receipts.items() if receipt not in finished]:
        runs = storage.join(folder, "tune")  # with any that a killed job has left
        os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        with Progress(title, len(due), "trials") as progress:
            results = tune.Tuner(
                tune.with_parameters(_trial, judge=judge, trials=trials),
                param_space={"number": tune.grid_search(due)},
                tune_config=tune.TuneConfig(reuse_actors=True),
                run_config=tune.RunConfig(
                    verbose=0,
                    callbacks=[_Keeper(receipts, progress)],
                    failure_config=tune.FailureConfig(max_failures=5),
                    **ray_storage(storage.join(runs, uuid.uuid4().hex[:12])),
                ),
            ).fit()
        if results.errors:
            raise DancerecError(f"The search failed: {results.errors[0]}")
        storage.remove(runs)
    return [json.loads(storage.read_bytes(receipt)) for receipt in receipts.values()]


def _trial(
    config: dict[str, int], judge: Callable[[Any], Any], trials: Sequence[Any]
) -> dict[str, Any]:
    return {"verdict": json.dumps(judge(trials[config["number"]]))}


class _Keeper(tune.Callback):
    def __init__(self, receipts: dict[int, str], progress: Progress) -> None:
        self._receipts, self._progress = receipts, progress

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and a progress bar cannot be

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        receipt = self._receipts[trial.config["number"]]
        storage.write_bytes(receipt, result["verdict"].encode())
        self._progress.advance()
