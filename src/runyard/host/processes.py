"""The launcher that runs GitHub's listener as a detached process of this machine."""

import contextlib
import marshal
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from runyard.core.hosts import RunnerReport
from runyard.host import identity
from runyard.host.account import Account
from runyard.host.hook.stubs import single_use_hook
from runyard.host.launcher import CONTAINER_HANDLE, Instance, Launch, Readiness, Sighting
from runyard.host.layout import ROOT, Layout, create_private, make_folder
from runyard.host.leftovers import MARK_VARIABLE, end_leftovers, mark_limits, new_mark
from runyard.host.roots import Stock, build_root, config_files
from runyard.host.signs import Signs, Tail, read_from

KEPT_LOGS = 50
_KEPT_LOG_BYTES = 256 * 1024
_SESSION_TRUSTED_S = 5.0
_OUTPUT, _COUNTERS = "output.log", "counters"
# Read once, as an upgrade may replace the file under a running agent.
_GATE = Path(__file__).with_name("gate.py").read_text()


class ProcessLauncher:
    shares_folders = True
    readiness = Readiness()

    def __init__(self, layout: Layout, account: Account, env: Mapping[str, str]) -> None:
        self._layout = layout
        self._account = account
        self._env = env
        self._stock = Stock(layout)

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def refresh(self) -> None:
        pass  # every look is at the processes themselves

    def strays(self) -> list[tuple[RunnerReport, str]]:
        return []  # none is let go before it is recorded

    def prepare(self, program: Path) -> None:
        self._stock.fill(program)

    def create(self, launch: Launch) -> Instance:
        assert launch.program
        folder, account, mark = self._layout.runner(launch.order.name), self._account, new_mark()
        root = folder / ROOT
        files = config_files(launch.order.jit_config, launch.work_folder or root / "_work")
        hook_files, hook_env = single_use_hook(root, self._layout.base / "hook", self._env)
        with open(create_private(folder / _OUTPUT), "ab") as output:
            gate = _spawn_gate(output.fileno())  # first, so that it starts up while the root is built
        try:
            build_root(root, launch.program, files | hook_files, self._stock, account)
            make_folder(folder / _COUNTERS)
            for name in ("Runner.perf", "Worker.perf"):
                os.close(create_private(folder / _COUNTERS / name))
                account.give(folder / _COUNTERS / name)
            if not (listener := identity.identify(gate.pid)):
                raise ChildProcessError(f"{sys.executable} ended at once")
        except BaseException:
            gate.communicate()
            raise
        env = {**launch.env, **self._env, MARK_VARIABLE: str(mark), "RUNNER_PERFLOG": str(folder / _COUNTERS)}
        argv = [str(root / "bin/Runner.Listener"), "run"]
        command = marshal.dumps((argv, env | hook_env, str(root), _user(account), mark_limits(mark), False))
        return _Process(self._layout, folder, f"{listener} {mark}", gate, command)

    def find(self, name: str, handle: str) -> Instance:
        # A container from before a change of settings is out of reach, and is left to finish by itself.
        return _Process(self._layout, self._layout.runner(name), "" if handle == CONTAINER_HANDLE else handle)


def start_detached(argv: list[str], env: Mapping[str, str], folder: Path, account: Account) -> None:
    gate = _spawn_gate(subprocess.PIPE)
    _, complaint = gate.communicate(marshal.dumps((argv, dict(env), str(folder), _user(account), [], True)))
    if gate.returncode:
        raise ChildProcessError(complaint.decode(errors="replace").strip())


def _user(account: Account) -> tuple[str, int, int] | None:
    return None if account.is_ours else (account.name, account.uid, account.gid)


def _spawn_gate(output: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _GATE],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env={name: text for name, text in os.environ.items() if name.endswith("_LIBRARY_PATH")},
        start_new_session=True,
        umask=0o022,
    )


class _Process:
    def __init__(
        self,
        layout: Layout,
        folder: Path,
        handle: str,
        child: subprocess.Popen[bytes] | None = None,
        command: bytes = b"",
    ) -> None:
        self.handle = handle
        self._listener, _, self._mark = handle.partition(" ")
        self.owners = (self._listener,) if handle else ()
        self._layout = layout
        self._folder = folder
        self._child = child
        self._command = command
        self._signs = Signs()
        self._output, self._counters = Tail(folder / _OUTPUT), Tail(folder / _COUNTERS / "Runner.perf")
        self._worker: str | None = None
        self._worked = False
        self._seen_alive_at = -_SESSION_TRUSTED_S

    def release(self) -> None:
        assert self._child
        assert self._child.stdin
        with self._child.stdin as pipe:
            pipe.write(self._command)

    def look(self, thorough: bool) -> Sighting:
        if not self.handle:
            return Sighting()
        # In this order: once the listener is seen dead, no Worker and no line can come after.
        listener = self._child.poll() is None if self._child else identity.lives(self._listener)
        signs = self._signs
        for line in self._counters.new_lines():
            signs.count(line)
        for line in self._output.new_lines():
            signs.hear(line)
        worker = self._has_worker(
            search=thorough or not listener or (signs.job_signs > 0 and not self._worked)
        )
        if listener or worker:
            self._seen_alive_at = time.time()  # the monotonic clock stands still while a laptop sleeps
        job_signs = signs.job_signs + self._worked
        return Sighting(
            listener, worker, signs.listened, job_signs, signs.job_name, "" if worker else signs.result
        )

    def _has_worker(self, search: bool) -> bool:
        if self._worker and identity.lives(self._worker):
            return True
        # The one that ended may have been a fork of the Worker, caught before it became a step.
        if search or self._worker:
            self._worker = identity.worker_of(self._listener)
            self._worked |= self._worker is not None
        return self._worker is not None

    def signal(self, kill: bool) -> None:
        if identity.lives(self._listener):
            with contextlib.suppress(ProcessLookupError):
                os.kill(identity.pid_of(self._listener), signal.SIGKILL if kill else signal.SIGINT)

    def last_output(self) -> str:
        lines = list(self._signs.last_lines)
        if self._child and (code := self._child.returncode) is not None:
            lines.append(f"ended by signal {-code}" if code < 0 else f"exit code {code}")
        return "\n".join(lines)

    def clean(self) -> None:
        if self._child and self._child.returncode is None:  # it was never released
            self._child.kill()
            self._child.wait()
        if self.handle:
            end_leftovers(int(self._mark), self._session())
        with contextlib.suppress(OSError):  # a full disk must not keep the keys on it
            self._keep_log()
        root = self._folder / ROOT
        with contextlib.suppress(OSError), _opened_folder(root) as fd:
            # Apart from the rest, which can take long or be stuck.
            for name in (".credentials_rsaparams", ".credentials"):
                os.unlink(name, dir_fd=fd)
        for name in (ROOT, _COUNTERS):
            self._layout.discard(self._folder / name)
        (self._folder / _OUTPUT).unlink(missing_ok=True)

    def _session(self) -> int | None:
        """The listener's session, unless there has been time for its id to go to another process."""
        leader = identity.pid_of(self._listener)
        recent = abs(time.time() - self._seen_alive_at) < _SESSION_TRUSTED_S
        return leader if recent and identity.identify(leader) is None else None

    def _keep_log(self) -> None:
        text = read_from(self._folder / _OUTPUT, -_KEPT_LOG_BYTES)
        with contextlib.suppress(OSError), _opened_folder(self._folder / ROOT / "_diag") as fd:
            for name in sorted(name for name in os.listdir(fd) if name.startswith("Runner_"))[-1:]:
                text += read_from(name, -_KEPT_LOG_BYTES, fd)
        keep_log(self._layout, self._folder, text)


def keep_log(layout: Layout, runner_folder: Path, text: bytes) -> None:
    with open(create_private(layout.logs / f"{runner_folder.name}.log"), "wb") as file:
        file.write(text)
    for old in sorted(layout.logs.iterdir(), key=os.path.getmtime)[:-KEPT_LOGS]:
        old.unlink(missing_ok=True)


@contextlib.contextmanager
def _opened_folder(path: Path) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield fd
    finally:
        os.close(fd)
