"""What can be checked without an image: the pins, the compose file and the Kubernetes manifest."""

import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hopline_app.settings import Settings
from tests.deploy.compose import compose_services
from tests.deploy.engines import DOCKER, ROOT
from tests.deploy.pins import STALE, read_pins

# After the drain, uvicorn gives whatever is still open two seconds.
SECONDS_TO_STOP = Settings.model_fields["drain_grace_s"].default + 2


def test_every_dependency_is_pinned_within_its_range():
    project, pins = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"], read_pins()
    extras = project["optional-dependencies"]
    for wanted in map(Requirement, project["dependencies"] + extras["onnx"] + extras["encodec"]):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin, f"{wanted}: {STALE}"
        assert pin in wanted.specifier, f"{wanted}: {STALE}"


def test_compose_publishes_only_the_proxy_and_only_on_loopback():
    services = compose_services()
    (port,) = services["proxy"]["ports"]
    assert (port["host_ip"], port["published"]) == ("127.0.0.1", "8000")
    assert services["proxy"]["environment"]["LISTEN"] == f":{port['target']}"
    assert not {"ports", "container_name"} & services["hopline"].keys(), "either would break --scale"


def test_compose_names_only_files_that_exist():
    services = compose_services()
    build = services["hopline"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    for service in services.values():
        assert all(Path(volume["source"]).exists() for volume in service["volumes"] if volume["type"] == "bind")


def test_compose_takes_the_address_and_the_pipelines_from_the_shell(tmp_path):
    services = compose_services(HOPLINE_PUBLISH="0.0.0.0:9000", HOPLINE_PIPELINES=str(tmp_path))
    (port,) = services["proxy"]["ports"]
    assert (port["host_ip"], port["published"]) == ("0.0.0.0", "9000")
    sources = {volume["target"]: volume.get("source") for volume in services["hopline"]["volumes"]}
    assert sources["/pipelines"] == str(tmp_path)


def test_compose_passes_on_every_setting_but_those_that_the_image_fixes():
    shell = {f"HOPLINE_{name.upper()}": name for name in Settings.model_fields}
    passed_on = {name: value for name, value in shell.items() if value not in ("host", "port", "pipelines")}
    assert compose_services(**shell)["hopline"]["environment"] == passed_on


def test_compose_waits_for_a_drain():
    for service in compose_services().values():
        assert int(service["stop_grace_period"].removesuffix("s")) > SECONDS_TO_STOP


@pytest.fixture
def manifest():
    return {each["kind"]: each for each in yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text())}


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_manifest_fits_the_kubernetes_schema(manifest, version):
    assert manifest.keys() == {"Deployment", "Service", "HorizontalPodAutoscaler"}
    for resource in manifest.values():
        kubernetes_validate.validate(resource, version, strict=True)


def test_the_schema_notices_a_misspelt_field(manifest):
    manifest["Deployment"]["spec"]["template"]["spec"]["containers"][0]["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(manifest["Deployment"], "1.37", strict=True)


def test_manifest_waits_for_a_drain(manifest):
    pod = manifest["Deployment"]["spec"]["template"]["spec"]
    _, pause = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["terminationGracePeriodSeconds"] > int(pause) + SECONDS_TO_STOP
