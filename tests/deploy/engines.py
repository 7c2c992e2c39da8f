"""Two ways to build the image and run it on the host's network: Docker, or buildah where no engine answers."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
IMAGE = "localhost/hopline-test"


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def find_engine():
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        return Docker()
    assert shutil.which("buildah"), "these tests need a Docker engine, or buildah and debootstrap"
    assert os.geteuid() == 0, "without a Docker engine these tests need root"
    return Buildah()


def _flags(env, volumes):
    variables = [f"--env={name}={value}" for name, value in env.items()]
    return variables + [f"--volume={source}:{target}" for target, source in volumes.items()]


class Docker:
    def build(self):
        output_of("docker", "build", "--file", DOCKER / "Dockerfile", "--tag", IMAGE, ROOT)

    @contextmanager
    def opened(self):
        self.config = json.loads(output_of("docker", "image", "inspect", IMAGE))[0]["Config"]
        yield self

    def command(self, program, env, volumes):
        options = ["--rm", "--read-only", "--network=host", f"--name=hopline-test-{secrets.token_hex(4)}"]
        return ["docker", "run", *options, *_flags(env, volumes), f"--entrypoint={program[0]}", IMAGE, *program[1:]]

    def send_signal(self, process, number):
        name = next(word for word in process.args if word.startswith("--name=")).removeprefix("--name=")
        output_of("docker", "kill", f"--signal={number.name}", name)


class Buildah:
    """Pulls nothing: the base is a Debian 12 with Python 3.11, made from this machine's own apt mirror."""

    BASE = "localhost/hopline-test-base"
    CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

    def __init__(self):
        store = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "hopline-test-images")
        self._buildah = ["buildah", "--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]

    def _do(self, *arguments):
        return output_of("nice", *self._buildah, *arguments)

    def build(self):
        if self.BASE not in self._do("images", "--format={{.Name}}").split():
            self._make_base()
        self._do(
            "build",
            "--isolation=chroot",
            "--pull-never",
            "--no-cache",
            "--force-rm",
            "--format=docker",  # the OCI format has no health check
            f"--volume={self.CA_BUNDLE}:{self.CA_BUNDLE}:ro",  # for a package mirror with a private certificate
            f"--build-arg=BASE={self.BASE}",
            f"--file={DOCKER / 'Dockerfile'}",
            f"--tag={IMAGE}",
            ROOT,
        )
        self._do("rmi", "--prune")

    def _make_base(self):
        mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
        assert mirrors, "apt lists no Debian mirror; run apt-get update"
        with tempfile.TemporaryDirectory() as folder, self._container("scratch") as container:
            Path(folder).chmod(0o755)
            options = ["--variant=minbase", "--include=python3-venv,ca-certificates"]
            output_of("nice", "debootstrap", *options, "bookworm", folder, mirrors[0])
            shutil.rmtree(Path(folder, "var/cache/apt"))
            self._do("add", container, folder, "/")
            self._do("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
            self._do("commit", "--format=docker", container, self.BASE)

    @contextmanager
    def _container(self, image):
        container = self._do("from", "--pull-never", image)
        try:
            yield container
        finally:
            self._do("rm", container)

    @contextmanager
    def opened(self):
        """Every run shares one container, since making one copies the whole image."""
        self.config = json.loads(self._do("inspect", "--type=image", IMAGE))["Docker"]["config"]
        with self._container(IMAGE) as self._shared:
            self._root = self._do("mount", self._shared)
            for mount_point in ("etc/hosts", "etc/hostname", "etc/resolv.conf"):
                Path(self._root, mount_point).touch()  # buildah cannot make them on a read-only root
            Path(self._root, "relays").mkdir()
            yield self

    def command(self, program, env, volumes):
        # buildah has no --read-only, so it runs in a mount namespace where the container's root is so already.
        # It keeps files of its own in /run, where only root may write.
        mounts = 'mount --bind -o ro "$0" "$0" && mount -t tmpfs -o mode=755 run "$0/run"'
        read_only = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', self._root]
        run = [*self._buildah, "run", "--isolation=chroot", *_flags(env, volumes), self._shared, "--"]
        return [*read_only, *run, *program]

    def send_signal(self, process, number):
        descendants = psutil.Process(process.pid).children(recursive=True)
        next(child for child in descendants if child.name() == "hopline").send_signal(number)
