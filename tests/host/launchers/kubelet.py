"""Plays a node's kubelet: a pod's first container is a process group, and its image the stand-in runner."""

import base64
import os
import signal
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from runyard.sandbox import standin
from tests.host.launchers.cluster import RUNNERS

IMAGE = "runner:1"


class Kubelet:
    def __init__(self, plane, folder):
        self._plane, self._folder = plane, folder
        self._processes, self._told, self._ended = {}, {}, set()
        self._stop = threading.Event()
        self.is_pulling = False  # a pull outlasts the deletion of its pod

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Logs)
        self._server.folder = self._folder
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._plane.certificate, self._plane.key)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
            "capacity": {"cpu": "8", "memory": "32Gi", "pods": "110"},
        }
        metadata = {"name": "node", "labels": {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}}
        self._plane.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        self._threads = [threading.Thread(target=work) for work in (self._server.serve_forever, self._run)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._server.shutdown()
        self._server.server_close()
        for thread in self._threads:
            thread.join()
        for process in self._processes.values():
            _end(process)

    def _run(self):
        while not self._stop.wait(0.2):
            for pod in self._plane.items(f"{RUNNERS}/pods?fieldSelector=spec.nodeName=node"):
                self._tend(pod["metadata"]["name"], pod, "deletionTimestamp" in pod["metadata"])

    def _tend(self, name, pod, is_deleted):
        process = self._processes.get(name)
        if self.is_pulling:
            self._report(pod, "Pending", waiting={"reason": "ContainerCreating"})
        elif process and process.poll() is not None:
            _end(self._processes.pop(name))
            self._ended.add(name)
            phase = "Failed" if process.returncode else "Succeeded"
            self._report(pod, phase, terminated={"exitCode": process.returncode % 256})
        elif is_deleted and process:
            self._terminate(name, process, pod["metadata"]["deletionGracePeriodSeconds"])
        elif is_deleted:
            self._plane.call("DELETE", f"{RUNNERS}/pods/{name}", {"gracePeriodSeconds": 0}, may_fail=True)
        elif not process and name not in self._ended:
            self._start(name, pod)

    def _terminate(self, name, process, grace_s):
        """A grace period is counted in rounds."""
        self._told[name] = self._told.get(name, 0) + 1
        if self._told[name] == 1:
            process.terminate()
        elif self._told[name] > 5 * grace_s:
            process.kill()

    def _start(self, name, pod):
        container, (volume,) = pod["spec"]["containers"][0], pod["spec"]["volumes"]
        secret = self._plane.call("GET", f"{RUNNERS}/secrets/{volume['secret']['secretName']}", may_fail=True)
        if "data" not in secret:
            return self._report(pod, "Pending", waiting={"reason": "ContainerCreating"})
        if container["image"] != IMAGE:
            return self._report(pod, "Pending", waiting={"reason": "ErrImagePull", "message": "not found"})
        root, mount = self._folder / name, container["volumeMounts"][0]["mountPath"]
        standin.install(root / "home/runner")
        (root / mount[1:]).mkdir()
        for filename, content in secret["data"].items():
            (root / mount[1:] / filename).write_bytes(base64.b64decode(content))
        with (root / "log").open("wb") as log:
            self._processes[name] = subprocess.Popen(
                [f"{root}{word}" if word.startswith(mount) else word for word in container["command"]],
                cwd=f"{root}{container['workingDir']}",
                env={"PATH": os.defpath},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._report(pod, "Running", running={})

    def _report(self, pod, phase, **state):
        container = pod["spec"]["containers"][0]
        own = {"name": container["name"], "image": container["image"], "imageID": "", "state": state}
        status = {"phase": phase, "containerStatuses": [own | {"ready": False, "restartCount": 0}]}
        self._plane.call(
            "PATCH", f"{RUNNERS}/pods/{pod['metadata']['name']}/status", {"status": status}, True
        )


def _end(process):
    """With all of its session, as the end of a container's first process does."""
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(ProcessLookupError):
            if os.getsid(pid) == process.pid:
                os.kill(pid, signal.SIGKILL)
    process.wait()


class _Logs(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        log = self.server.folder / url.path.split("/")[3] / "log"
        lines = log.read_bytes().splitlines(keepends=True) if log.exists() else []
        body = b"".join(lines[-int(parse_qs(url.query)["tailLines"][0]) :])
        self.send_response(200 if log.exists() else 400)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
