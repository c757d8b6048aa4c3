"""Filling the store from GitHub. Each run is stored as it comes, so stopping at any point loses nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from runyard.app import state_dir
from runyard.app.errors import CannotStart
from runyard.app.history.stored import HistoryError
from runyard.app.stores.copies import open_store
from runyard.config.settings import Settings
from runyard.core.jobs import JobStatus, Run, owner_of
from runyard.core.journal import Unwritable
from runyard.core.policy import Policy
from runyard.core.reasons import Problem, Reason
from runyard.github.backfill import FILTERED_CAP, Past
from runyard.github.backfill_pace import Clock, Pace, Wait
from runyard.github.client import GitHub
from runyard.github.credentials import CredentialError, find_credential
from runyard.github.errors import GitHubError
from runyard.insight.wording import Explanation, explain_problem
from runyard.store.database import StoreError
from runyard.store.history import History

FAILED_RUNS_IN_A_ROW = 5  # after which it is the repository that fails
_OF_EVERY_REPO = (Reason.BAD_CREDENTIAL, Reason.GITHUB_UNREACHABLE)


@dataclass(slots=True)
class Tally:
    """How far it has come. True at any moment, so it is the summary of an interrupted backfill too."""

    days: int
    repos: int = 0
    repos_listed: int = 0
    runs: int = 0
    runs_already_stored: int = 0
    runs_fetched: int = 0
    runs_unfinished: int = 0  # of those fetched; the next backfill fetches them again
    runs_deleted: int = 0  # between their listing and their turn
    jobs: int = 0
    requests: int = 0
    complete: bool = False
    problems: dict[str, Explanation] = field(default_factory=dict)  # by repo, `owner/*` or GitHub's URL


@dataclass(slots=True)
class Backfill:
    """`named` are repositories or `owner/*`, in place of the config's."""

    settings: Settings
    named: Collection[str]
    tally: Tally
    on_step: Callable[[], None]
    on_wait: Callable[[Wait], None]
    clock: Clock = field(default_factory=Clock)

    async def run(self) -> None:
        """Raises `HistoryError`. What GitHub refuses is in the tally."""
        settings = self.settings
        repos, owners = _subjects(settings.policy, self.named)
        self.tally.days = min(self.tally.days, settings.keep_history_days)
        pace = Pace(settings.policy.quota_per_owner, self.on_wait, self.clock)
        try:
            credential = find_credential(settings.github)
            state_dir.make(settings.state_dir)
            with closing(open_store(settings)) as database:
                async with GitHub(settings.github.url, credential) as github:
                    await self._fill(Past(github, pace), History(database), repos, owners)
        except (CannotStart, CredentialError, StoreError, Unwritable) as error:
            raise HistoryError(str(error)) from None
        except GitHubError as error:
            self._note(settings.github.url, error.problem)
        finally:
            self.tally.requests = pace.requests
        self.tally.complete = not self.tally.problems

    async def _fill(self, past: Past, history: History, repos: set[str], owners: set[str]) -> None:
        for owner in sorted(owners):
            with self._excusing(f"{owner}/*"):
                found = await past.repos(owner)
                repos |= found.private | (found.public & self.settings.policy.allow_public)
        self.tally.repos = len(repos)
        lacking = await self._lacking(past, history, repos)
        # Newest first across repositories, so that a backfill cut short has a whole recent period.
        lacking.sort(key=lambda each: (each[1].created_at, each[1].id), reverse=True)
        failures: Counter[str] = Counter()
        for repo, run in lacking:
            if failures[repo] < FAILED_RUNS_IN_A_ROW:
                failures[repo] += 1
                with self._excusing(repo):
                    await self._fetch(past, history, repo, run)
                    failures[repo] = 0

    async def _lacking(self, past: Past, history: History, repos: set[str]) -> list[tuple[str, Run]]:
        tally = self.tally
        last_s = int(self.clock.now())
        first_s = max(0, last_s - tally.days * 86400)
        stored = history.fetched_attempts(first_s)
        lacking: list[tuple[str, Run]] = []
        for repo in sorted(repos):
            with self._excusing(repo):
                tally.repos_listed += 1
                runs, unlisted = await past.runs(repo, first_s, last_s)
                lacking += [(repo, run) for run in runs if stored.get(run.id, 0) < run.attempt]
                tally.runs += len(runs)
                tally.runs_already_stored = tally.runs - len(lacking)
                if unlisted:
                    detail = f"it lists only {FILTERED_CAP:,} runs of one second, and left out {unlisted:,}"
                    self._note(repo, Problem(Reason.GITHUB_ERROR, detail))
        return lacking

    async def _fetch(self, past: Past, history: History, repo: str, run: Run) -> None:
        try:
            jobs = await past.jobs(repo, run.id)
        except GitHubError as error:
            if error.problem.reason is not Reason.NOT_FOUND:
                raise
            self.tally.runs_deleted += 1
            return
        # With no controller running, nothing would ever end a job that was stored unfinished.
        finished = [job for job in jobs if job.status is JobStatus.COMPLETED]
        whole = run.status is JobStatus.COMPLETED and len(finished) == len(jobs)
        history.add_fetched(run, finished, whole)
        self.tally.runs_fetched += 1
        self.tally.runs_unfinished += not whole
        self.tally.jobs += len(finished)

    @contextmanager
    def _excusing(self, subject: str) -> Iterator[None]:
        """One step, whose failure stops the rest only if they would all meet it."""
        try:
            yield
        except GitHubError as error:
            if error.problem.reason in _OF_EVERY_REPO:
                raise
            self._note(subject, error.problem)
        self.on_step()

    def _note(self, subject: str, problem: Problem) -> None:
        self.tally.problems[subject] = explain_problem(problem)


def _subjects(policy: Policy, named: Collection[str]) -> tuple[set[str], set[str]]:
    """Repositories, and the owners whose repositories are yet to be found."""
    if named:
        wildcards = {name for name in named if name.endswith("/*")}
        return set(named) - wildcards, set(map(owner_of, wildcards))
    if not (policy.repos or policy.owners or policy.orgs):
        raise HistoryError("There is no repository to fetch. Pass --repo OWNER/NAME, or set [github] repos.")
    return set(policy.repos), set(policy.owners | policy.orgs)
