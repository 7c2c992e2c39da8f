"""The real Dockerfile, built and run."""

import shutil
import signal
import subprocess

import httpx
import pytest
import soundfile
import yaml

from tests.deploy.cluster import Container, Replica
from tests.deploy.compose import compose_services
from tests.deploy.engines import DOCKER, ROOT
from tests.deploy.pins import STALE, read_pins, versions_by_name
from tests.support.relays import free_port

pytestmark = pytest.mark.timeout(1800)  # whichever test is first waits for the build

CLIP = ROOT / "tests/support/clean-speech.flac"


def test_it_holds_exactly_the_pinned_packages_and_no_installer(container):
    listing = "import importlib.metadata as m; print(*(f'{d.name}=={d.version}' for d in m.distributions()))"
    installed = versions_by_name(container.output_of("python3", "-c", listing).split())
    assert installed.pop("hopline")
    assert installed == read_pins(), STALE


def test_the_extras_load(container):
    container.output_of("python3", "-c", "import onnxruntime; from huggingface_hub import snapshot_download")


def test_it_runs_as_a_user_who_owns_the_model_cache(image, container):
    assert container.output_of("id", "-u") == image.config["User"] != "0"
    without_volumes = image.command(["stat", "--format=%u", "/cache"], {}, {})
    assert subprocess.check_output(without_volumes, text=True).strip() == image.config["User"]
    assert container.output_of("printenv", "HF_HOME").startswith("/cache/")


def test_the_root_is_read_only_in_these_tests(container):
    attempt = subprocess.run(container.command("touch", "/var/tmp/file"), capture_output=True, text=True)
    assert "Read-only file system" in attempt.stderr


def test_the_proxy_and_the_manifest_aim_at_the_port_that_it_opens(container):
    host, port = container.output_of("printenv", "HOPLINE_HOST", "HOPLINE_PORT").split()
    assert host == "0.0.0.0"
    assert compose_services()["proxy"]["environment"]["REPLICAS"] == f"hopline:{port}"
    objects = yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text())
    pod = next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]["spec"]
    assert pod["containers"][0]["ports"][0]["containerPort"] == int(port)


def test_the_health_check_passes_until_a_clean_stop(image, container, tmp_path):
    with Replica(container, tmp_path, "127.0.0.1", free_port()) as replica:
        check = container.command(*image.config["Healthcheck"]["Test"][1:], **replica.env)
        assert subprocess.run(check).returncode == 0
        replica.send_signal(signal.SIGTERM)
        assert replica.process.wait(60) == 0
        assert subprocess.run(check, capture_output=True).returncode == 1


def test_a_wrong_pipeline_file_stops_the_start(image, tmp_path):
    (folder := tmp_path / "pipelines").mkdir()
    (folder / "mine.toml").write_text('kind = "unheard-of"')
    command = Container(image, tmp_path, folder).command("hopline", "serve", HOPLINE_HOST="127.0.0.1", HOPLINE_PORT=0)
    start = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert start.returncode != 0
    assert "/pipelines/mine.toml" in start.stderr


def test_it_serves_a_mounted_onnx_model(image, test_data, tmp_path):
    (folder := tmp_path / "pipelines").mkdir()
    for file in (ROOT / "dsp/hopline_dsp/models/published/gtcrn.toml", test_data / "models/gtcrn/gtcrn_simple.onnx"):
        shutil.copyfile(file, folder / file.name)
    with Replica(Container(image, tmp_path, folder), tmp_path, "127.0.0.1", free_port()) as replica:
        response = httpx.post(f"{replica.url}/v1/process?pipeline=gtcrn", content=CLIP.read_bytes(), timeout=120)
    assert (response.status_code, response.content[:4]) == (200, b"RIFF")


def test_it_processes_a_file_without_a_server(image, tmp_path):
    tmp_path.chmod(0o777)
    shutil.copyfile(CLIP, tmp_path / "in.flac")
    subprocess.run(
        image.command(["hopline", "process", "/tmp/in.flac", "/tmp/out.wav"], {}, {"/tmp": tmp_path}), check=True
    )
    assert soundfile.info(tmp_path / "out.wav").frames == soundfile.info(CLIP).frames
