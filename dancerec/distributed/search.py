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

_CANDIDATES_A_TRIAL = 20  # starting a trial costs more than judging a candidate


def search(judge: Callable[[Any], float], candidates: Sequence[Any], folder: str) -> list[float]:
    """`judge` of each candidate. Finished trials are kept in `folder`, and not run again."""
    firsts = range(0, len(candidates), _CANDIDATES_A_TRIAL)
    receipts = {first: storage.join(folder, f"{first}.json") for first in firsts}
    finished = storage.stat_many(receipts.values())
    if due := [first for first in firsts if receipts[first] not in finished]:
        run_folder = storage.join(folder, f"tune-{uuid.uuid4().hex[:12]}")
        os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        with Progress(f"Searching {len(candidates)} SVMs", len(due), "trials") as progress:
            results = tune.Tuner(
                tune.with_parameters(_trial, judge=judge, candidates=candidates),
                param_space={"first": tune.grid_search(due)},
                tune_config=tune.TuneConfig(reuse_actors=True),
                run_config=tune.RunConfig(
                    verbose=0,
                    callbacks=[_Keeper(receipts, progress)],
                    failure_config=tune.FailureConfig(max_failures=5),
                    **ray_storage(run_folder),
                ),
            ).fit()
        if results.errors:
            raise DancerecError(f"The search failed: {results.errors[0]}")
        storage.remove(run_folder)
    return [score for first in firsts for score in json.loads(storage.read_bytes(receipts[first]))]


def _trial(
    config: dict[str, int], judge: Callable[[Any], float], candidates: Sequence[Any]
) -> dict[str, Any]:
    return {"scores": [judge(one) for one in candidates[config["first"] :][:_CANDIDATES_A_TRIAL]]}


class _Keeper(tune.Callback):
    def __init__(self, receipts: dict[int, str], progress: Progress) -> None:
        self._receipts, self._progress = receipts, progress

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and a progress bar cannot be

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        receipt = self._receipts[trial.config["first"]]
        storage.write_bytes(receipt, json.dumps(result["scores"]).encode())
        self._progress.advance()
