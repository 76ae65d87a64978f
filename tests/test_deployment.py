import json
import os
import re
from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

import cfnlint.api
import jsonschema
import pytest
import yaml
from ray._private.runtime_env.packaging import create_package
from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
from ray.autoscaler._private.command_runner import DockerCommandRunner

from dancerec.config.job_files import load_settings
from tests.test_corpus import touch

ROOT = Path(__file__).parents[1]


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_launcher_file_fits_rays_schema_and_hides_the_dashboard():
    launcher = load("cluster/aws.yaml")
    jsonschema.validate(
        launcher, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    )
    assert launcher["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in launcher["head_start_ray_commands"][-1]


def test_the_launchers_docker_command_gives_a_worker_its_token_and_its_gpus():
    launcher, dockerfile = load("cluster/aws.yaml"), (ROOT / "infra/Dockerfile").read_text()
    image_env = " ".join(re.findall(r"^ENV (.*)", dockerfile, re.MULTILINE)).split()
    answers = {
        ".Config.Env": json.dumps(image_env),
        ".Runtimes": "map[nvidia:{nvidia-container-runtime}]",
        "command -v": "/usr/bin/docker",
        "meminfo": "MemAvailable: 60000000 kB",
        ".State.Running": "false",
    }
    commands = []

    def run(command, **options):
        commands.append(command)
        return next((answer for part, answer in answers.items() if part in command), "").encode()

    runner = DockerCommandRunner(
        launcher["docker"],
        log_prefix="",
        node_id="worker",
        provider=None,
        auth_config=launcher["auth"],
        cluster_name=launcher["cluster_name"],
        process_runner=None,
        use_internal_ip=True,
    )
    runner.ssh_command_runner.run = run  # in the place of a host
    runner.run_init(as_head=False, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    [start] = (command for command in commands if "docker run" in command)
    [user] = re.findall(r"^USER (\w+)", dockerfile, re.MULTILINE)
    assert f":/home/{user}/.ray/auth_token " in start
    assert "--runtime=nvidia" in start
    assert "NVIDIA_VISIBLE_DEVICES=all" in image_env
    assert all("ImageId" in n["node_config"] for n in launcher["available_node_types"].values())


def test_the_rayjob_hides_the_dashboard():
    cluster = load("cluster/rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"


def unknown_or_mistyped(value, schema, place=""):
    """Kubernetes would drop a field that it does not know, in silence."""
    if isinstance(value, dict) and isinstance(schema, dict):
        for key, own in value.items():
            yield from unknown_or_mistyped(own, schema.get(key, schema.get("*")), f"{place}.{key}")
    elif isinstance(value, list) and isinstance(schema, list):
        for own in value:
            yield from unknown_or_mistyped(own, schema[0], place)
    elif type(value).__name__ not in str(schema).split("|"):
        yield place


def test_the_rayjob_has_only_fields_that_kuberay_knows():
    job, fields = load("cluster/rayjob.yaml"), load("tests/rayjob-fields.yaml")
    assert list(unknown_or_mistyped(job, fields)) == []
    job["spec"] |= {"backofLimit": 3, "shutdownAfterJobFinishes": "yes"}
    assert len(list(unknown_or_mistyped(job, fields))) == 2


def test_those_fields_are_in_kuberays_crd():
    if "KUBERAY_CRD" not in os.environ:
        pytest.skip("KUBERAY_CRD does not name KubeRay's ray.io_rayjobs.yaml")
    types = {"string": "str", "integer": "int", "boolean": "bool"}

    def assert_within(fields, schema):
        if isinstance(fields, list):
            assert_within(fields[0], schema["items"])
        elif isinstance(fields, str):
            assert fields == "|".join(types[one["type"]] for one in schema.get("anyOf", [schema]))
        elif schema != {"type": "object"}:
            for key, own in fields.items():
                assert_within(
                    own, schema["additionalProperties"] if key == "*" else schema["properties"][key]
                )

    [crd] = (v for v in load(os.environ["KUBERAY_CRD"])["spec"]["versions"] if v["name"] == "v1")
    assert_within(load("tests/rayjob-fields.yaml"), crd["schema"]["openAPIV3Schema"])
    jsonschema.validate(load("cluster/rayjob.yaml"), crd["schema"]["openAPIV3Schema"])


def test_cfn_lint_passes_the_bucket():
    assert cfnlint.api.lint((ROOT / "infra/bucket.yaml").read_text()) == []


def test_the_job_files_load():
    assert load_settings(job_file=str(ROOT / "jobs/lets-dance.yaml")).published["svm"] == 0.77
    assert load_settings(job_file=str(ROOT / "jobs/kinetics-dances.yaml")).corpus.classes == (
        "dance",
    )


def test_a_submitted_job_uploads_its_code_and_not_the_clips_beside_it(tmp_path):
    wanted = [
        "dancerec/evaluation/report/templates/page.css",
        "jobs/a.yaml",
        "mine.yaml",
        "clips.csv",
    ]
    others = ["videos/salsa/a.mp4", "show.MOV", "out/model/model.json", ".env", ".venv/a.py"]
    touch(tmp_path / "clone", *wanted, *others)
    excludes = yaml.safe_load((ROOT / "jobs/runtime-env.yaml").read_text())["excludes"]
    create_package(str(tmp_path / "clone"), tmp_path / "sent.zip", True, excludes=excludes)
    assert sorted(ZipFile(tmp_path / "sent.zip").namelist()) == sorted(wanted)
