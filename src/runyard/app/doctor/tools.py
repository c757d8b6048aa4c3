"""The programs that jobs need, on the PATH that they get."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from runyard.app.doctor.browsers import named_by
from runyard.app.doctor.findings import Finding, Level, explained
from runyard.app.doctor.visit import Visit
from runyard.app.naming import some_sorted
from runyard.app.service.checks import USUAL_TOOLS
from runyard.config import state_files
from runyard.core.jobs import owner_of
from runyard.core.reasons import Problem
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError
from runyard.github.served import configured_repos
from runyard.github.workflow_files import read_workflows
from runyard.host.account import account_of
from runyard.host.standing.files import read_marker
from runyard.insight.wording import explain_problem
from runyard.threads import aside
from runyard.workflows.tools import needed_tools

MOST_REPOS = 50
AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class _Shell:
    """What the jobs of one kind of runner start with."""

    name: str
    scope: str  # empty for single-use runners
    labels: frozenset[str]
    uid: int
    path: str
    set_in: str

    def has(self, tool: str) -> bool:
        user = account_of(self.uid)
        found = filter(None, (shutil.which(tool, path=folder) for folder in self.path.split(os.pathsep)))
        return any(not user.closed_folder(Path(each), os.X_OK) for each in found)

    def lacks(self, level: Level, tool: str, needed_by: str) -> Finding:
        says = f"{self.name}: jobs do not find {tool}, for {needed_by}"
        return Finding(level, "tool-missing", says, f"Install {tool}, or add its folder to {self.set_in}")


def usual(visit: Visit) -> Iterator[Finding]:
    for shell in _shells(visit):
        yield from (shell.lacks(Level.WARNING, t, "most workflows") for t in USUAL_TOOLS if not shell.has(t))


async def for_workflows(visit: Visit, github: GitHub | None) -> AsyncIterator[Finding]:
    if not github:
        says = f"The workflows cannot be read from here, so only {some_sorted(USUAL_TOOLS)} were looked for"
        yield Finding(Level.UNKNOWN, "workflows-unread", says, "Run this with a working GitHub credential")
        return
    repos = sorted(await configured_repos(github, visit.policy))
    unread = defaultdict[Problem, list[str]](list)
    workflows = await _read(github, repos[:MOST_REPOS], unread)
    for problem, names in unread.items():
        yield explained(Level.UNKNOWN, f"The workflows of {some_sorted(names)}", explain_problem(problem))
    if len(repos) > MOST_REPOS:
        says = f"Only the first {MOST_REPOS} of {len(repos)} repositories were read"
        yield Finding(Level.UNKNOWN, "workflows-unread", says, "Run this with a config that names the others")
    for finding in await aside(_compare, visit, workflows):
        yield finding


async def _read(
    github: GitHub, repos: list[str], unread: defaultdict[Problem, list[str]]
) -> dict[str, dict[str, bytes]]:
    workflows, turns = {}, asyncio.Semaphore(AT_ONCE)

    async def read(repo: str) -> None:
        try:
            async with turns:
                workflows[repo] = await read_workflows(github, repo)
        except GitHubError as error:
            unread[error.problem].append(repo)

    await asyncio.gather(*map(read, repos))
    return workflows


def _compare(visit: Visit, workflows: dict[str, dict[str, bytes]]) -> list[Finding]:
    needs = [(repo, need) for repo, files in workflows.items() for need in needed_tools(files, repo)]
    named = [finding for repo, files in workflows.items() for finding in named_by(visit, repo, files)]
    findings, found = [], set()
    # A repository with standing runners gets no single-use ones, until it is migrated.
    standing = {each.scope for each in visit.grounds.standing() if not read_marker(each.folder)}
    for shell in _shells(visit):
        places: defaultdict[str, list[str]] = defaultdict(list)
        for repo, need in needs:
            if (shell.scope or repo not in standing) and _serves(visit, shell, repo, need.labels):
                places[need.tool].append(f"{repo} {Path(need.file).name}:{need.line}")
        found |= set(filter(shell.has, places))
        findings += [
            shell.lacks(Level.FAULT, t, some_sorted(at)) for t, at in places.items() if not shell.has(t)
        ]
    says = (
        f"Jobs find {', '.join(sorted(found))}"
        if found
        else "No workflow that was read needs a known tool here"
    )
    return named + (findings or [Finding(Level.OK, "tools", says)])


def _serves(visit: Visit, shell: _Shell, repo: str, labels: frozenset[str]) -> bool:
    if shell.scope:
        return labels <= shell.labels and shell.scope in (repo, owner_of(repo))
    pinned = visit.policy.terms(repo, labels).hosts
    return labels <= shell.labels and (pinned is None or shell.name in pinned)


def _shells(visit: Visit) -> Iterator[_Shell]:
    grounds, spec = visit.grounds, visit.here.host.spec
    if not grounds.in_images:
        path = visit.here.host.env.get("PATH") or _agents_path(visit) or grounds.jobs.env["PATH"]
        yield _Shell(spec.name, "", spec.labels, grounds.jobs.uid, path, "host.env.PATH")
    hosts = visit.state.hosts if visit.state else []
    known = {each.key: frozenset(each.labels) for host in hosts for each in host.standing if each.labels}
    for runner, home in grounds.standing_homes():
        labels, path = known.get(runner.key, spec.base_labels), home.env.get("PATH", "")
        set_in = f"{runner.folder}/.path, and restart the runner"
        yield _Shell(runner.name, runner.scope, labels, runner.uid, path, set_in)


def _agents_path(visit: Visit) -> str:
    """A running agent passes its own on to the jobs of its own user, and it need not be this shell's."""
    folder = visit.here.state_dir
    with suppress(OSError, ValueError, psutil.Error):
        is_agent = visit.is_service or not visit.configs.has_controller
        state_files.read_published(folder / (state_files.AGENT if is_agent else state_files.ADDRESS))
        agent = psutil.Process(int((folder / state_files.LOCK).read_text()))
        if agent.uids().effective == visit.grounds.jobs.uid:
            return agent.environ().get("PATH", "")
    return ""
