"""Running dancerec as a user does."""

import csv
import json
import os
import subprocess
import sys

from dancerec import storage

# For a private cluster. A second worker would spend most of a small job on its imports.
ONE_CPU = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}


def dancerec(*arguments, status=0, before=(), python=(), env=None):
    command = [*before, sys.executable, *python, "-m", "dancerec", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=900, env=os.environ | (env or {})
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def rows(location):
    return list(csv.DictReader(storage.read_text(str(location)).splitlines()))
