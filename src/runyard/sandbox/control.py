"""The operations of the control API: each is a method here, and `POST /_sandbox/<its name>` over HTTP."""

import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from runyard.sandbox import standin
from runyard.sandbox.control_work import WorkControls
from runyard.sandbox.face.access import ALL_PERMISSIONS, USER, App, Permissions
from runyard.sandbox.face.runner_files import standing_files
from runyard.sandbox.face.site import Download, Fault, LoggedCall, Site
from runyard.sandbox.face.webhooks import Delivery, Hook
from runyard.sandbox.model import Conclusion, Killer, Limits, Quirks, Refused, Scope
from runyard.sandbox.operations import OPERATIONS, known, operation
from runyard.sandbox.views import AppView, Counters, HookView, JobView, RunnerView, RunView, StandingRunner

__all__ = ["OPERATIONS", "Sandbox"]

DEFAULT_LABELS = ("self-hosted", "Linux", "X64")
LOG_TIMES = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)


class Sandbox(WorkControls):
    """A running sandbox, from `runyard.sandbox.server.serve`. Call it on its own event loop."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.url = site.url  # for `[github] url`
        self.api_url = site.bodies.api
        self.control_token = secrets.token_urlsafe()
        self.token = self.add_token()  # may do everything

    # Accounts

    @operation
    def add_repo(self, name: str, private: bool = True, org: bool = True) -> None:
        self._github.add_repo(name, private=private, org=org)

    @operation
    def add_token(
        self,
        permissions: Permissions | None = None,
        repos: list[str] | None = None,
        login: str = USER,
        expires_in_s: float | None = None,
    ) -> str:
        """A token with a quota of its own. By default it has every permission on every repository."""
        granted = ALL_PERMISSIONS if permissions is None else permissions
        expires_at = inf if expires_in_s is None else time.time() + expires_in_s
        return self._site.access.issue("ghp_", login, granted, repos, expires_at).value

    @operation
    def revoke_token(self, token: str) -> None:
        known(self._site.access.tokens, token, "token").expires_at = 0

    @operation
    def add_app(
        self,
        accounts: list[str],
        permissions: Permissions | None = None,
        repos: list[str] | None = None,
        token_life_s: float = 3600,
        webhook_url: str | None = None,
    ) -> AppView:
        ids, webhooks = self._site.access.app_ids, self._site.webhooks
        app = App(next(ids), ALL_PERMISSIONS if permissions is None else permissions, token_life_s, repos)
        for account in accounts:
            self._site.access.install(app, account)
        self._site.access.apps.append(app)
        if webhook_url:
            webhooks.add(Hook(next(webhooks.ids), app, webhook_url, "", app.events))
        return AppView.of(app)

    @operation
    def install_app(self, app_id: int, account: str, repos: list[str] | None = None) -> None:
        """`repos` are all that the App reaches from now on, of any account."""
        access = self._site.access
        app = known({app.id: app for app in access.apps}, app_id, "App")
        if not app.public and account.lower() != app.owner.lower():
            raise Refused(422, f"A private App can be installed only on its owner, {app.owner}.")
        access.install(app, account)
        app.repos = repos

    @operation
    def apps(self) -> list[AppView]:
        return [AppView.of(app) for app in self._site.access.apps]

    # Runners

    @operation
    def add_standing_runner(
        self, scope: str, name: str, labels: Sequence[str] = DEFAULT_LABELS
    ) -> StandingRunner:
        runner = self._github.register(self._scope(scope), name, tuple(labels), time.time(), ephemeral=False)
        return StandingRunner(runner.id, standing_files(self._site, self._site.open_line(runner)))

    @operation
    def install_standing_runner(
        self, scope: str, name: str, folder: Path, labels: Sequence[str] = DEFAULT_LABELS
    ) -> int:
        """The stand-in runner in a new folder, as `config.sh` would leave it. Returns its id."""
        self._scope(scope)
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise Refused(422, f"Cannot make {folder}: {error.strerror}. Give a new folder.") from error
        runner = self.add_standing_runner(scope, name, labels)
        standin.install(folder)
        for filename, text in runner.files.items():
            (folder / filename).write_text(text, encoding="utf-8")
        return runner.id

    @operation
    def play_runner(self, runner_id: int) -> JobView | None:
        """Bring a runner online with no process behind it, and start the job that it is given, if any."""
        runner = known(self._github.registry.by_id, runner_id, "runner")
        if not runner.online:
            self._github.connect(runner, time.time())
        if runner.job is None:
            return None
        self._github.acquire(runner, runner.job, time.time())
        return JobView.of(runner.job)

    @operation
    def report_step(self, job_id: int, number: int, conclusion: Conclusion | None = None) -> None:
        self._github.report_step(self._job(job_id), number, f"Step {number}", time.time(), conclusion)

    @operation
    def finish_job(self, job_id: int, conclusion: Conclusion = Conclusion.SUCCESS) -> None:
        self._github.finish(self._job(job_id), Conclusion(conclusion), time.time())

    @operation
    def lose_runner(self, runner_id: int, signalled: bool = False) -> None:
        """Its job fails after `dead_runner_busy_s` or, if signalled, `signalled_job_fails_s`."""
        runner = known(self._github.registry.by_id, runner_id, "runner")
        (self._github.signal if signalled else self._github.lose)(runner, time.time())

    @operation
    def fail_lost_jobs(self) -> list[JobView]:
        """Fail now, and not in ten minutes, each job whose runner has been seen to go."""
        lost = [
            job
            for job in self._github.runs.jobs.values()
            if job.ended_at is None
            and job.runner
            and (job.runner.silent_since is not None or not job.runner.online)
        ]
        for job in lost:
            self._github.finish(job, Conclusion.FAILURE, time.time(), Killer.LOST)
        return [JobView.of(job) for job in lost]

    @operation
    def offer_download(self, tarball: Path, version: str, sha256_checksum: str | None = None) -> None:
        """List the file as every platform's runner, with its own checksum unless given one ("": none)."""
        try:
            content = tarball.read_bytes()
        except OSError as error:
            raise Refused(422, f"Cannot read the tarball: {error}") from error
        checksum = sha256(content).hexdigest() if sha256_checksum is None else sha256_checksum
        self._site.download = Download(version, content, checksum)

    # Misbehaviour

    @operation
    def set_quirks(self, /, **changes: Any) -> None:
        _change(self._github.quirks, changes)
        self._site.wake_polls()

    @operation
    def set_limits(self, /, **changes: Any) -> None:
        _change(self._github.meter.limits, changes)

    @operation
    def set_webhook(
        self,
        url: str | None,
        secret: str = "",
        events: Sequence[Literal["workflow_job", "workflow_run"]] = ("workflow_job", "workflow_run"),
    ) -> None:
        """Begins with a ping. It hears of every repository, and REST does not list it. No URL removes it."""
        if url and not url.startswith(("http://", "https://")):
            raise Refused(422, f"The webhook URL must begin with http:// or https://, not {url!r}.")
        webhooks = self._site.webhooks
        for old in webhooks.of(None):
            webhooks.remove(old)
        if url:
            webhooks.add(Hook(next(webhooks.ids), None, url, secret, list(events)))

    @operation
    def forward_webhooks(self, url: str, to: str) -> None:
        """Hooks made through GitHub's API reach loopback alone, so one with a public `url` needs this."""
        self._site.webhooks.forwards[url] = to

    @operation
    def inject(
        self,
        match: str,
        status: int | None = None,
        times: int | None = 1,
        delay_s: float = 0,
        hang: bool = False,
        after: bool = False,
        message: str = "Server Error",
        retry_after_s: float | None = None,
    ) -> None:
        """Spoil the next `times` (None: all) requests whose endpoint or "METHOD /path?query" holds `match`.

        With `after` the request takes effect first. A hang lasts until `clear_faults`.
        """
        self._site.faults.append(Fault(match, times, status, message, retry_after_s, delay_s, hang, after))

    @operation
    def clear_faults(self) -> None:
        self._site.clear_faults()

    @operation
    def exhaust_quota(self, resets_in_s: float = 3600, remaining: int = 0, token: str | None = None) -> None:
        quota = known(self._site.access.tokens, token or self.token, "token").quota
        limit = self._github.meter.limits.primary_per_hour
        if quota is None or limit is None:
            raise Refused(409, "There is no quota to exhaust.")
        quota.used, quota.resets_at = limit - remaining, time.time() + resets_in_s

    # State

    @operation
    def job(self, job_id: int) -> JobView:
        return JobView.of(self._job(job_id))

    @operation
    def jobs(self) -> list[JobView]:
        return [JobView.of(job) for job in self._github.runs.jobs.values()]

    @operation
    def job_log(self, job_id: int) -> str:
        """The output of ended steps and hooks. The real runner also echoes each script's text."""
        return LOG_TIMES.sub("", self._site.job_logs[self._job(job_id).id].decode(errors="replace"))

    @operation
    def run(self, run_id: int) -> RunView:
        return RunView.of(self._run(run_id))

    @operation
    def runners(self) -> list[RunnerView]:
        return [RunnerView.of(runner) for runner in self._github.registry.by_id.values()]

    @operation
    def counters(self) -> Counters:
        meter = self._github.meter
        return Counters(dict(meter.counted), dict(meter.uncounted), dict(meter.violations))

    @operation
    def calls(self, match: str = "", since: float = 0) -> list[LoggedCall]:
        """Requests to REST and from runners, in order of arrival."""
        return [call for call in self._site.calls if call.at >= since and call.matches(match)]

    @operation
    def hooks(self) -> list[HookView]:
        """Those of repositories, organisations and Apps."""
        return [HookView.of(hook) for hook in self._site.webhooks.hooks if hook.owner]

    @operation
    def deliveries(self) -> list[Delivery]:
        return list(self._site.webhooks.log)

    def _scope(self, name: str) -> Scope:
        if scope := self._github.scope(name):
            return scope
        raise Refused(404, f"The sandbox has no repository or organisation {name!r}.")


def _change(settings: Quirks | Limits, changes: dict[str, Any]) -> None:
    names = [field.name for field in fields(settings)]
    if unknown := changes.keys() - names:
        raise Refused(422, f"Unknown: {', '.join(sorted(unknown))}. Known: {', '.join(names)}.")
    checked = TypeAdapter(type(settings)).validate_python(asdict(settings) | changes)
    for name in changes:
        setattr(settings, name, getattr(checked, name))
