import json
import os
from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

import cfnlint.api
import jsonschema
import pytest
import yaml
from ray._private.runtime_env.packaging import create_package

from dancerec.job_files import load_settings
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


def test_the_rayjob_hides_the_dashboard():
    cluster = load("cluster/rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_the_rayjob_fits_its_crd():
    if "KUBERAY_CRD" not in os.environ:
        pytest.skip("KUBERAY_CRD does not name KubeRay's ray.io_rayjobs.yaml")

    def refuse_unknown_keys(schema):  # Kubernetes would drop them in silence
        return schema | {"additionalProperties": False} if "properties" in schema else schema

    [crd] = (v for v in load(os.environ["KUBERAY_CRD"])["spec"]["versions"] if v["name"] == "v1")
    schema = json.loads(
        json.dumps(crd["schema"]["openAPIV3Schema"]), object_hook=refuse_unknown_keys
    )
    jsonschema.validate(load("cluster/rayjob.yaml"), schema)


def test_cfn_lint_passes_the_bucket():
    assert cfnlint.api.lint((ROOT / "infra/bucket.yaml").read_text()) == []


def test_the_job_files_load():
    assert load_settings(job_file=str(ROOT / "jobs/lets-dance.yaml")).published["svm"] == 0.77
    assert load_settings(job_file=str(ROOT / "jobs/kinetics-dances.yaml")).corpus.classes == (
        "dance",
    )


def test_a_submitted_job_uploads_its_code_and_not_the_clips_beside_it(tmp_path):
    wanted = ["dancerec/report/templates/page.css", "jobs/a.yaml", "mine.yaml", "clips.csv"]
    others = ["videos/salsa/a.mp4", "show.MOV", "out/model/model.json", ".env", ".venv/a.py"]
    touch(tmp_path / "clone", *wanted, *others)
    excludes = yaml.safe_load((ROOT / "jobs/runtime-env.yaml").read_text())["excludes"]
    create_package(str(tmp_path / "clone"), tmp_path / "sent.zip", True, excludes=excludes)
    assert sorted(ZipFile(tmp_path / "sent.zip").namelist()) == sorted(wanted)
