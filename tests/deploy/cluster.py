"""What Compose would start, on loopback: containers of the image, a name server for them, and HAProxy."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from dnslib import RR, A
from dnslib.server import DNSLogger, DNSServer

from tests.deploy.compose import compose_services
from tests.deploy.engines import DOCKER, output_of
from tests.support.relays import free_port
from tests.support.server import Server, wait_until


def status_of(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, timeout=30).status_code


class Container:
    """The image with a read-only root, and only the writable folders that the compose file gives it."""

    def __init__(self, image, folder, pipelines=DOCKER / "pipelines", relays=DOCKER):
        self.image, self._volumes = image, {"/pipelines": f"{pipelines}", "/relays": f"{relays}"}
        for volume in compose_services()["hopline"]["volumes"]:
            if not volume.get("read_only"):
                self._volumes[volume["target"]] = path = Path(tempfile.mkdtemp(dir=folder))
                path.chmod(0o777)

    def command(self, *program, **env):
        return self.image.command(program, env, self._volumes)

    def output_of(self, *program, **env):
        return output_of(*self.command(*program, **env))


class Replica(Server):
    def __init__(self, container, folder, host, port, **env):
        self.image, self.host, self.port, self.url = container.image, host, port, f"http://{host}:{port}"
        self.log_path = Path(folder, f"{host}.log")
        self.env = {"HOPLINE_HOST": host, "HOPLINE_PORT": port} | env
        command = container.command(*self.image.config["Entrypoint"], *self.image.config["Cmd"], **self.env)
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def __enter__(self):
        wait_until(self._announced_port, "the replica to listen", 120)
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        if self.running:
            self.send_signal(signal.SIGKILL)
        self.process.wait(60)

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def streams(self):
        return self.metric("hopline_sessions", kind="stream")

    def stream_url(self, **query):
        return super().stream_url(**query).replace("127.0.0.1", self.host)

    def send_signal(self, number):
        self.image.send_signal(self.process, number)


class Names:
    """Answers as Docker's name server does: the service's name stands for all its running containers."""

    def __init__(self, name):
        self.name, self.replicas = name, []

    def resolve(self, request, handler):
        reply = request.reply()
        if request.q.qname == self.name and request.q.qtype == 1:
            reply.add_answer(*(RR(self.name, rdata=A(each.host), ttl=600) for each in self.replicas if each.running))
        return reply


class Cluster:
    def __init__(self, container, folder, cleanup, audiosocket_port, env):
        self._container, self._folder, self._cleanup, self._env = container, folder, cleanup, env
        self._replica_port, self.port, self.audiosocket_port = free_port(), free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._names = Names("hopline")
        dns = DNSServer(self._names, "127.0.0.1", port=0, logger=DNSLogger(logf=lambda line: None))
        dns.start_thread()
        cleanup.callback(dns.server.server_close)
        cleanup.callback(dns.stop)
        addresses = {
            "LISTEN": f"127.0.0.1:{self.port}",
            "NAMESERVER": f"127.0.0.1:{dns.server.server_address[1]}",
            "REPLICAS": f"hopline:{self._replica_port}",
            "AUDIOSOCKET_LISTEN": f"127.0.0.1:{self.audiosocket_port}",
            "AUDIOSOCKET_REPLICAS": f"hopline:{audiosocket_port}",
            "READY_PORT": str(self._replica_port),
        }
        assert addresses.keys() == compose_services()["proxy"]["environment"].keys()
        command = ["haproxy", "-db", "-dW", "-f", DOCKER / "haproxy.cfg"]  # -dW: a warning is an error
        self.proxy_log = Path(folder, "proxy.log")
        with self.proxy_log.open("w") as log:
            self.proxy = cleanup.enter_context(subprocess.Popen(command, env=os.environ | addresses, stdout=log))
        cleanup.callback(self.proxy.kill)
        wait_until(lambda: self.proxy.poll() is not None or status_of(self.url), "the proxy to listen")
        assert self.proxy.poll() is None, "HAProxy refused its configuration"

    @property
    def replicas(self):
        return [replica for replica in self._names.replicas if replica.running]

    def scale_up(self, count):
        """Each newcomer has an address of its own, which the proxy must find by itself."""
        while len(self.replicas) < count:
            host = f"127.0.0.{len(self._names.replicas) + 2}"
            replica = Replica(self._container, self._folder, host, self._replica_port, **self._env)
            self._names.replicas.append(replica)
            self._cleanup.enter_context(replica)

    stream_url = Server.stream_url


@contextmanager
def running_cluster(container, folder, audiosocket_port=None, **env):
    """Starts with no replicas. `audiosocket_port` and `env` are theirs."""
    with ExitStack() as cleanup:
        yield Cluster(container, folder, cleanup, audiosocket_port or free_port(), env)
