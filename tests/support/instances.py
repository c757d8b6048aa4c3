"""Plays each instance that moto launches: its real user-data runs as root in a scratch root of its own.

with Instances(tmp_path, aws) as instances:
    ...  # have something launch one
    instance = instances.nth(0)
    instance.await_console("boot done")
"""

import base64
import gzip
import hashlib
import io
import os
import subprocess
import tarfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from runyard.aws.user_data import Boot, Stored
from tests.support.aws import keys_of
from tests.support.instances_metadata import MetadataService
from tests.support.instances_root import PATH, boot_command, make_root
from tests.support.waiting import until


class Instance:
    def __init__(self, instance_id, folder, script, image, aws, shared):
        self.id, self.root = instance_id, folder / "root"
        self.metadata = MetadataService(instance_id)
        self._console = aws.consoles[instance_id] = folder / "console"
        self._env = {
            "PATH": PATH,
            "AWS_ENDPOINT_URL": aws.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.metadata.url,
            "SIGNER": keys_of(instance_id)["AWS_ACCESS_KEY_ID"],
        }
        folder.mkdir()
        if image:
            subprocess.run(["cp", "-a", image, self.root], check=True)
        else:
            make_root(self.root)
        (self.root / "var/lib/user-data").write_text(script)
        (self.root / "var/lib/user-data").chmod(0o700)
        with self._console.open("ab") as console:
            self._process = subprocess.Popen(
                boot_command(self.root, self._console, shared),
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=console,
                start_new_session=True,
            )

    @property
    def is_on(self):
        return self._process.poll() is None

    @property
    def console(self):
        return self._console.read_text()

    @property
    def calls(self):
        """Of the stand-ins, since this boot."""
        return self.path("/run/calls").read_text().splitlines()

    def await_console(self, text):
        until(lambda: text in self.console, f"{text!r} on the console of {self.id}", 90)
        return self

    def path(self, inside):
        """While it is on."""
        return Path(f"/proc/{self._init().pid}/root{inside}")

    def processes(self, word):
        """Those with an argument that ends so."""
        found = []
        for process in self._init().children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * any(each.endswith(word) for each in process.cmdline())
        return found

    def skip_sleep(self, seconds):
        """End the boot script's `sleep` of that length."""
        until(lambda: self.processes(str(seconds)), f"a sleep of {seconds} s")[0].terminate()

    def fire_watch(self, after_s=0):
        """As its timer would, once that much more time had passed."""
        assert self.path("/run/runyard-watch.timer").is_symlink(), "the timer is not enabled"
        age_notes(self.path("/run/runyard"), after_s)
        inside = ["nsenter", f"--target={self._init().pid}", "--mount", "--pid", "--root", "--wd"]
        with self._console.open("ab") as console:
            command = [*inside, "systemctl", "start", "runyard-watch.service"]
            subprocess.run(command, env=self._env, stdout=console, stderr=console)

    def cut_power(self):
        """The kernel ends every process in a PID namespace before its first one is reaped."""
        while self.is_on:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                for init in psutil.Process(self._process.pid).children():
                    init.kill()
                self._process.wait(1)

    def _init(self):
        return psutil.Process(self._process.pid).children()[0]


class Instances:
    def __init__(self, folder, aws):
        self.played = {}
        self.folder = folder.resolve() / "shared"  # jobs on any instance can write here, by this path
        self.folder.mkdir()
        self.folder.chmod(0o777)
        self._aws = aws
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        for instance in self.played.values():
            instance.cut_power()
            instance.metadata.server_close()
            print(f"--- {instance.id}\n{instance.console[-6000:]}")

    def nth(self, number):
        until(lambda: len(self.played) > number, f"instance number {number} to be launched", 90)
        return [*self.played.values()][number]

    def are_all_off(self):
        return not self._aws.living() and not any(each.is_on for each in [*self.played.values()])

    def _follow(self):
        while not self._closing.wait(0.05):
            for launched in self._aws.instances():
                played = self.played.get(launched.id)
                if launched.state != "running":
                    if played:
                        played.cut_power()
                elif not played:
                    self.played[launched.id] = self._boot(launched)
                elif not played.is_on:
                    self._aws.power_off(launched.id)

    def _boot(self, launched):
        baked = self.played.get(self._aws.baked_from(launched))
        script = base64.b64decode(str(launched.user_data)).decode()
        folder = self.folder.with_name(launched.id)
        return Instance(launched.id, folder, script, baked and baked.root, self._aws, self.folder)


def age_notes(notes_dir, by_s):
    for note in notes_dir.iterdir():
        os.utime(note, (time.time(), note.stat().st_mtime - by_s))


def hollow_bundle(release="1"):
    """Only the stand-in for pip accepts it."""
    bundle = io.BytesIO()
    with tarfile.open(fileobj=bundle, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(f"wheels/runyard-{release}-py3-none-any.whl"))
    return gzip.compress(bundle.getvalue(), mtime=0)


def bare_boot(account, pool, setup=None, release="1"):
    """For `Aws.bare_stack`."""
    stored = [_store(account, each) for each in (hollow_bundle(release), setup) if each]
    return Boot(account.names.stack, account.region, account.bucket, pool, *stored)


def runner_tarball(runner_dir, folder):
    """For the sandbox's `offer_download`."""
    with tarfile.open(tarball := folder / "runner.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(runner_dir, ".")
    return tarball


def _store(account, content):
    sha256 = hashlib.sha256(content).hexdigest()
    account.client("s3").put_object(Bucket=account.bucket, Key=sha256, Body=content)
    return Stored(sha256, sha256)
