"""Settings as users give them: a preset, a job file and `key=value` texts."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from dancerec import storage
from dancerec.config.settings import Settings, flatten
from dancerec.errors import StorageError, UsageError


def load_settings(
    *,
    preset: str | None = None,
    job_file: str | None = None,
    assignments: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> Settings:
    """The preset, changed by the job file, then by `key=value` texts, then by `options`."""
    layers = [_read_job_file(job_file) if job_file else {}]
    layers += [parse_assignment(assignment) for assignment in assignments]
    layers.append({**(options or {}), "preset": preset} if preset else dict(options or {}))
    changes = {key: value for layer in layers for key, value in flatten(layer)}
    return Settings(preset=changes.pop("preset", "default")).changed(changes)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as typed, for pydantic to read: a class named `007` or `no` is text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if twice := {key for key in keys if keys.count(key) > 1}:
            raise yaml.MarkedYAMLError(None, None, f"{min(twice)} is given twice", node.start_mark)
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def _parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{origin} is not valid YAML: {error}") from None


def _read_job_file(location: str) -> dict[str, Any]:
    try:
        return parse_job_file(storage.read_text(location), location)
    except StorageError as error:
        raise UsageError(str(error)) from None


def parse_job_file(text: str, location: str) -> dict[str, Any]:
    values = _parse_yaml(text, location) or {}
    if not isinstance(values, dict):
        raise UsageError(f"{location} must hold settings as `key: value` lines.")
    return values


def parse_assignment(assignment: str) -> dict[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise UsageError(f"--set takes key=value, such as vision.epochs=20, not {assignment!r}.")
    return {key.strip(): _parse_yaml(value, f"--set {assignment}")}
