"""Rootless Podman's Docker API, with all of its storage in a scratch folder."""

import io
import os
import pwd
import signal
import subprocess
import tarfile
from contextlib import ExitStack, contextmanager, suppress

import docker
import psutil
import tomlkit

from tests.support.waiting import until

IMAGE = "localhost/plain"


class Podman:
    """Its images are nearly empty. Every container gets this machine's /usr, and `shared`."""

    def __init__(self, program, folder, shared):
        self.socket = folder / "api.sock"
        self._program, self._folder, self._service = program, folder, None
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
        engine = {
            "runtime": "runc",
            "cgroup_manager": "cgroupfs",
            "events_logger": "none",
            "lock_type": "file",
        }
        storage = {"driver": "vfs", "runroot": f"{folder}/run/storage", "graphroot": f"{folder}/storage"}
        storage["options"] = {"vfs": {"ignore_chown_errors": "true"}}
        containers = {"volumes": ["/usr:/usr:ro", f"{shared}:{shared}"], "http_proxy": False}
        (folder / "run").mkdir(0o700, parents=True)
        (folder / "containers.conf").write_text(tomlkit.dumps({"engine": engine, "containers": containers}))
        (folder / "storage.conf").write_text(tomlkit.dumps({"storage": storage}))
        if user:
            for path in (folder, folder / "run"):
                os.chown(path, user.pw_uid, user.pw_gid)
        self._env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "XDG_RUNTIME_DIR": f"{folder}/run",
            "CONTAINERS_CONF": f"{folder}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
        }

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(self._leave_namespace)
            self._serve()
            stack.callback(self._stop)
            self.api = stack.enter_context(docker.APIClient(f"unix://{self.socket}", "auto"))
            stack.callback(self._remove_containers)
            assert self.api.info()["Rootless"]
            self.add_image(IMAGE)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _remove_containers(self):
        for container in self.api.containers(all=True):
            with suppress(docker.errors.NotFound):
                if container["State"] == "running":
                    self.api.kill(container["Id"])
                self.api.remove_container(container["Id"], force=True)

    def _leave_namespace(self):
        for file in self._folder.glob("run/**/pause.pid"):
            os.kill(int(file.read_text()), signal.SIGKILL)

    def add_image(self, name, *changes):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in ("bin", "lib", "lib64", "sbin", "etc", "tmp", "root"):
                entry = tarfile.TarInfo(path)
                entry.type, entry.mode = tarfile.DIRTYPE, 0o777
                if os.path.islink(f"/{path}"):
                    entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(f"/{path}")
                archive.addfile(entry)
        changes = ["ENV PATH=/usr/bin", "ENV HOME=/root", *changes]
        self.api.import_image_from_data(packed.getvalue(), name, changes=changes)
        self.api.inspect_image(name)  # or a launcher would try to pull it

    @contextmanager
    def stopped(self):
        """Its containers go on."""
        self._stop()
        try:
            yield
        finally:
            self._serve()

    def _serve(self):
        command = [self._program, "system", "service", "--time=0", f"unix://{self.socket}"]
        self._service = subprocess.Popen(command, env=self._env, cwd=self._folder, **self._as_user)
        until(lambda: self._service.poll() is not None or self.socket.exists(), "Podman to listen")
        assert self._service.poll() is None

    def _stop(self):
        # It runs itself again in its user namespace.
        service = psutil.Process(self._service.pid)
        copies = [each for each in service.children() if each.cmdline()[1:3] == ["system", "service"]]
        for process in (*copies, service):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._service.wait()
        self.socket.unlink(missing_ok=True)
