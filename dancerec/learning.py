"""Training clips -> a model. Test clips never come here."""

import json
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from dancerec import partition, storage
from dancerec.config import Settings
from dancerec.errors import DancerecError
from dancerec.fusion import fit_fusion
from dancerec.hashing import content_hash, fingerprint
from dancerec.model import Model
from dancerec.streams import make_streams
from dancerec.streams.base import Examples, Fitting, Runners, Stream
from dancerec.streams.panel import Panel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Learner:
    settings: Settings
    classes: list[str]
    folder: str  # where fits are kept between runs
    runners: Runners

    def fit_streams(self, train: Examples, val: Examples) -> tuple[Panel, dict[str, np.ndarray]]:
        """Each stream's members, and for each clip the member that did not train on it.

        A network is near perfect on its own training clips, so a fusion fitted on those scores
        would trust whichever stream memorises best.
        """
        streams, members, strangers = {}, {}, {}
        for name, stream in make_streams(self.settings).items():
            usable = train.stored.has_input(stream.reads)
            labels, groups = train.labels[usable], train.groups[usable]
            if len(set(labels)) < 2 or len(set(groups)) < 2:
                log.info("Skipping %s: too few training clips have its input", name)
                continue
            folds = np.zeros(len(train), int)
            count = self.settings.fusion.members
            folds[usable] = partition.folds(labels, groups, count, seed=self.settings.seed)
            count = folds.max() + 1
            streams[name], strangers[name] = stream, folds
            members[name] = [
                self._fit(
                    name,
                    f"Training {name}" + (f" ({fold + 1} of {count})" if count > 1 else ""),
                    stream,
                    train.where((folds != fold) | (count == 1)).usable_by(stream),
                    val.usable_by(stream),
                )
                for fold in range(count)
            ]
        if not streams:
            raise DancerecError("No stream has input in two classes. Choose others with --streams.")
        return Panel(streams, members, len(self.classes)), strangers

    def fuse(
        self, panel: Panel, strangers: dict[str, np.ndarray], train: Examples
    ) -> tuple[Model, dict[str, Any]]:
        """The whole model, and a summary of the search."""
        chosen = self._sample(train)
        chosen &= np.any([train.stored.has_input(s.reads) for s in panel.streams.values()], axis=0)
        train = train.where(chosen)
        results = self.runners.read("Scoring training clips", panel, train.stored)
        scores = panel.stack(
            [
                {name: logits[strangers[name][clip]] for name, logits in (result or {}).items()}
                for clip, result in zip(np.flatnonzero(chosen), results, strict=True)
            ]
        )
        identity = fingerprint(
            content_hash(scores.tobytes() + train.labels.tobytes() + train.groups.tobytes()),
            self.settings.search.model_dump(),
            self.settings.seed,
        )
        search = partial(self.runners.search, identity)
        fusion, summary = fit_fusion(scores, train.labels, train.groups, self.settings, search)
        settings = self.settings.changed({"streams": list(panel.streams)})
        return Model(settings, self.classes, panel, fusion), summary

    def _sample(self, train: Examples) -> np.ndarray:
        """A mask of about `search.max_clips`, since a kernel SVM costs the square of its clips."""
        share = self.settings.search.max_clips / len(train)
        if share >= 1:
            return np.ones(len(train), bool)
        clips, shares = range(len(train)), [share, 1 - share]
        return (
            partition.deal(train.labels, clips, shares, seed=self.settings.seed, minimums=[2]) == 0
        )

    def _fit(self, name: str, title: str, stream: Stream, train: Examples, val: Examples) -> str:
        """The location of `stream` fitted on these clips, by this run or an earlier one."""
        identity = fingerprint(name, stream.recipe, self.classes, train.identity, val.identity)
        receipt = storage.join(self.folder, f"{identity}.json")
        if storage.stat(receipt):
            member = storage.join(self.folder, json.loads(storage.read_bytes(receipt))["file"])
            if storage.stat(member):
                log.info("%s: already done", title)
                return member
        scratch = storage.join(self.folder, identity)
        state = stream.fit(Fitting(title, train, val, len(self.classes), scratch, self.runners))
        data = safetensors.numpy.save(state)
        file = f"{name}-{content_hash(data)}.safetensors"
        storage.write_bytes(storage.join(self.folder, file), data)
        storage.write_bytes(receipt, json.dumps({"file": file}).encode())
        storage.remove(scratch)
        return storage.join(self.folder, file)
