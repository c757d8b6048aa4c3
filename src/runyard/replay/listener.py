"""A single-use runner's processes: the listener, and the Worker that it starts for its one job."""

from collections.abc import Callable
from enum import Enum, auto

from runyard.core.hosts import STALL_AFTER_S, Phase
from runyard.replay.clock import Clock, Delays
from runyard.sandbox.model import Conclusion, GitHub, Job, Killer, Message, Notice, Refused, Runner

VERSION = "2.336.0"
CANCEL_S = 7.5  # a cancelled step has this long after its first signal
FAILING_STEP = "false"
_RESULTS = {Conclusion.SUCCESS: "succeeded", Conclusion.FAILURE: "failed", Conclusion.CANCELLED: "canceled"}


class Defect(Enum):
    DIES_AT_START = auto()
    NEVER_LISTENS = auto()
    NEVER_ACQUIRES = auto()
    NEVER_EXITS = auto()  # after its job, and even on a signal short of a kill


class Listener:
    def __init__(
        self,
        name: str,
        github_id: int,
        github: GitHub,
        clock: Clock,
        delays: Delays,
        changed: Callable[["Listener"], None],
        defect: Defect | None = None,
    ) -> None:
        self.name = name
        self.alive = True
        self.listened = False
        self.outdated = False
        self.told_at: float | None = None  # when a job message first arrived
        self.job: Job | None = None  # while its Worker lives
        self.job_name = ""
        self.result = ""
        self.registration: Runner | None = github.registry.by_id.get(github_id)
        self._github = github
        self._clock = clock
        self._delays = delays
        self._tell = changed
        self._defect = defect
        self._changed_at = clock.now
        if defect is not Defect.NEVER_LISTENS:
            clock.after(delays.runner_start_s, self._connect)

    @property
    def phase(self) -> Phase:
        if self.job is not None:
            return Phase.WORKING
        if not self.alive:
            return Phase.DOWN
        if self.told_at is not None:
            return Phase.STALLED if self._clock.now >= self._changed_at + STALL_AFTER_S else Phase.ASSIGNED
        return Phase.LISTENING if self.listened else Phase.STARTING

    def receive(self, message: Message) -> None:
        if not self.alive:
            return
        if message.notice is Notice.JOB:
            assert message.job is not None
            self.told_at = self.told_at or self._clock.now
            if self._defect is not Defect.NEVER_ACQUIRES:
                delays = self._delays
                acquire_s = delays.api_s if delays.acquire_s is None else delays.acquire_s
                self._clock.after(acquire_s, self._acquire, message.runner, message.job)
            self._changed()
        elif message.notice is Notice.CANCEL:
            self._clock.after(CANCEL_S, self._finish, message.job, Conclusion.CANCELLED)
        elif self._github.quirks.deleted_runner_status == 404:
            self._finish(self.job, Conclusion.CANCELLED)
            self._exit()

    def signal(self, kill: bool) -> None:
        if kill:
            self.crash()
        elif self.alive and self._defect is not Defect.NEVER_EXITS:
            if self.registration and self.listened:
                self._github.disconnect(self.registration, self._clock.now)
            if self.job:
                self._finish(self.job, Conclusion.FAILURE, Killer.SIGNAL)
            self._exit()

    def shut_down(self) -> None:
        """With its machine, which leaves it time to tell GitHub."""
        if self.alive and self.registration and self.listened:
            self._github.signal(self.registration, self._clock.now)
        self.job = None
        self._exit()

    def crash(self) -> None:
        if self.alive and self.registration:
            self._github.lose(self.registration, self._clock.now)
        self.job = None
        self._exit()

    def _connect(self) -> None:
        if not self.alive:
            return
        if self.registration is None or self._defect is Defect.DIES_AT_START:
            self._exit()
            return
        try:
            self._github.connect(self.registration, self._clock.now, VERSION)
        except Refused:
            self._exit()
            return
        self.listened = True
        self._changed()
        if self._github.is_retired(self.registration, self._clock.now):
            self.outdated = self._github.quirks.retired_runner_told
            if self.outdated:
                self.crash()

    def _acquire(self, registration: Runner, job: Job) -> None:
        if self.alive and self.job is None and self._github.acquire(registration, job, self._clock.now):
            self.job, self.job_name = job, job.spec.name or job.spec.key
            self._changed()
            self._set_up(job)
            if job.ended_at is not None:
                self._finish(job, Conclusion.CANCELLED)

    def _set_up(self, job: Job) -> None:
        self._begin_step(job, 1)

    def _begin_step(self, job: Job, number: int) -> None:
        if self.job is not job:
            return
        self._github.report_step(job, number, "step", self._clock.now)
        steps = len(job.spec.steps)
        if job.spec.steps[number - 1] == FAILING_STEP:
            self._clock.after(job.spec.duration_s / steps, self._fail_step, job, number)
        elif number < steps:
            self._clock.after(job.spec.duration_s / steps, self._begin_step, job, number + 1)
        else:
            self._clock.after(job.spec.duration_s / steps, self._finish, job, Conclusion.SUCCESS)

    def _fail_step(self, job: Job, number: int) -> None:
        if self.job is job:
            self._github.report_step(job, number, "step", self._clock.now, Conclusion.FAILURE)
            self._finish(job, Conclusion.FAILURE)

    def _finish(self, job: Job | None, conclusion: Conclusion, killed_by: Killer | None = None) -> None:
        if job is None or self.job is not job:
            return
        self._github.finish(job, conclusion, self._clock.now, killed_by)
        if job.spec.gate:  # whose verdict is the model's
            conclusion = job.conclusion or conclusion
        self.job, self.result = None, _RESULTS[conclusion]
        self._after_job()

    def _after_job(self) -> None:
        self._changed()
        if self._defect is not Defect.NEVER_EXITS:
            self._clock.after(self._delays.runner_exit_s, self._exit)

    def _exit(self) -> None:
        if self.alive:
            self.alive = False
            self._changed()

    def _changed(self) -> None:
        self._changed_at = self._clock.now
        self._tell(self)
