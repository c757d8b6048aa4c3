"""The model's records as GitHub's JSON."""

import time
from base64 import b64encode
from hashlib import sha1
from typing import Any
from zlib import crc32

from runyard.sandbox.face.access import USER, App, Installation
from runyard.sandbox.model import GitHub, Job, Killer, Repo, Run, Runner, Status, Step

Json = dict[str, Any]

LONG_AGO = "2020-01-01T00:00:00Z"
READ_ONLY_LABELS = {"self-hosted", "linux", "macos", "windows", "x64", "arm64", "arm"}
ACCOUNT_LINKS = "events followers following gists organizations received_events repos starred subscriptions"
ORG_LINKS = "repos events hooks issues members public_members"
REPO_LINKS = (
    "archive assignees blobs branches collaborators comments commits compare contents contributors "
    "deployments downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events "
    "issues keys labels languages merges milestones notifications pulls releases stargazers statuses "
    "subscribers subscription tags teams trees"
)
REPO_COUNTS = (
    "forks forks_count network_count open_issues open_issues_count size stargazers_count "
    "subscribers_count watchers watchers_count"
)
REPO_FLAGS = "archived disabled has_discussions has_downloads has_issues has_pages has_projects has_wiki"


def timestamp(at: float | None) -> str | None:
    return None if at is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


def head_sha(run: Run) -> str:
    return sha1(str(run.id).encode()).hexdigest()


def workflow_path(run: Run) -> str:
    return f".github/workflows/{run.workflow}.yml"


def workflow_id(run: Run) -> int:
    return crc32(f"{run.repo.name}/{run.workflow}".encode())


def _identity(kind: str, number: int) -> Json:
    return {"id": number, "node_id": b64encode(f"{kind}{number}".encode()).decode()}


def _links(base: str, names: str) -> Json:
    return {f"{name}_url": f"{base}/{name}" for name in names.split()}


class Bodies:
    def __init__(self, github: GitHub, url: str) -> None:
        self._github = github
        self._url = url
        self.api = f"{url}/api/v3"

    def account(self, login: str) -> Json:
        url = f"{self.api}/users/{login}"
        return {
            "login": login,
            **_identity("User", crc32(login.encode())),
            "type": "Organization" if login.lower() in self._github.orgs else "User",
            "site_admin": False,
            "gravatar_id": "",
            "avatar_url": f"{self._url}/avatars/{login}",
            "url": url,
            "html_url": f"{self._url}/{login}",
            **_links(url, ACCOUNT_LINKS),
        }

    def profile(self, login: str) -> Json:
        return {
            **self.account(login),
            **dict.fromkeys(["bio", "blog", "company", "email", "hireable", "location", "name"]),
            **dict.fromkeys(["followers", "following", "public_gists", "public_repos"], 0),
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
        }

    def organization(self, login: str) -> Json:
        url, account = f"{self.api}/orgs/{login}", self.account(login)
        shared = {key: account[key] for key in ("login", "id", "node_id", "avatar_url")}
        return {**shared, "url": url, "description": None, **_links(url, ORG_LINKS)}

    def app(self, app: App) -> Json:
        return {
            **_identity("Integration", app.id),
            "client_id": app.client_id,
            "slug": app.slug,
            "name": app.slug,
            "owner": self.account(app.owner),
            "description": None,
            "external_url": self._url,
            "html_url": f"{self._url}/apps/{app.slug}",
            "permissions": app.permissions,
            "events": app.events,
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
        }

    def installation(self, installation: Installation) -> Json:
        account = self.account(installation.account)
        return {
            "id": installation.id,
            "app_id": installation.app.id,
            "app_slug": installation.app.slug,
            "account": account,
            "target_id": account["id"],
            "target_type": account["type"],
            "repository_selection": "all" if installation.app.repos is None else "selected",
            "permissions": installation.app.permissions,
            "events": installation.app.events,
            "access_tokens_url": f"{self.api}/app/installations/{installation.id}/access_tokens",
            "repositories_url": f"{self.api}/installation/repositories",
            "html_url": f"{self._url}/settings/installations/{installation.id}",
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
            **dict.fromkeys(["single_file_name", "suspended_by", "suspended_at"]),
        }

    def brief_repo(self, repo: Repo) -> Json:
        url = f"{self.api}/repos/{repo.name}"
        return {
            **_identity("Repository", repo.id),
            "name": repo.name.partition("/")[2],
            "full_name": repo.name,
            "private": repo.private,
            "owner": self.account(repo.owner),
            "description": None,
            "fork": False,
            "url": url,
            "html_url": f"{self._url}/{repo.name}",
            **_links(url, REPO_LINKS),
        }

    def repo(self, repo: Repo) -> Json:
        return {
            **self.brief_repo(repo),
            **dict.fromkeys(["clone_url", "git_url", "ssh_url", "svn_url"], f"{self._url}/{repo.name}.git"),
            **dict.fromkeys(["homepage", "language", "license", "mirror_url"]),
            **dict.fromkeys(REPO_COUNTS.split(), 0),
            **dict.fromkeys(REPO_FLAGS.split(), False),
            "visibility": "private" if repo.private else "public",
            "default_branch": "main",
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
            "pushed_at": timestamp(repo.pushed_at) if repo.pushed_at else LONG_AGO,
        }

    def workflow(self, run: Run) -> Json:
        number = workflow_id(run)
        page = f"{self._url}/{run.repo.name}/actions/workflows/{number}"
        return {
            **_identity("Workflow", number),
            "name": run.workflow,
            "path": workflow_path(run),
            "state": "active",
            "url": f"{self.api}/repos/{run.repo.name}/actions/workflows/{number}",
            "html_url": page,
            "badge_url": f"{page}/badge.svg",
            "created_at": LONG_AGO,
            "updated_at": LONG_AGO,
        }

    def run(self, run: Run) -> Json:
        url = f"{self.api}/repos/{run.repo.name}/actions/runs/{run.id}"
        repo, actor, workflow = self.brief_repo(run.repo), self.account(USER), self.workflow(run)
        author = {"name": USER, "email": f"{USER}@example.com"}
        return {
            **_identity("WorkflowRun", run.id),
            "name": run.workflow,
            "display_title": run.workflow,
            "path": workflow["path"],
            "workflow_id": workflow["id"],
            "workflow_url": workflow["url"],
            "event": run.event,
            "status": run.status,
            "conclusion": run.conclusion,
            "run_number": run.id % 10**9,
            "run_attempt": run.attempt,
            "head_branch": run.head.branch,
            "head_sha": head_sha(run),
            "created_at": timestamp(run.created_at),
            "updated_at": timestamp(run.updated_at),
            "run_started_at": timestamp(run.started_at),
            "check_suite_id": run.id,
            "check_suite_node_id": _identity("CheckSuite", run.id)["node_id"],
            "url": url,
            "html_url": f"{self._url}/{run.repo.name}/actions/runs/{run.id}",
            "previous_attempt_url": f"{url}/attempts/{run.attempt - 1}" if run.attempt > 1 else None,
            **_links(url, "jobs logs check_suite cancel rerun artifacts"),
            "pull_requests": [],
            "actor": actor,
            "triggering_actor": actor,
            "head_commit": {
                "id": head_sha(run),
                "tree_id": head_sha(run),
                "message": "A change",
                "timestamp": timestamp(run.created_at),
                "author": author,
                "committer": author,
            },
            "repository": repo,
            "head_repository": self.brief_repo(_fork(run)) if run.head.fork else repo,
        }

    def job(self, job: Job, status: Status) -> Json:
        """The job as it was in `status`, which for a late webhook is not its present one."""
        run, repo_url = job.run, f"{self.api}/repos/{job.run.repo.name}"
        over = status is Status.COMPLETED
        started = job.started_at is not None and (over or status is Status.IN_PROGRESS)
        return {
            **_identity("CheckRun", job.id),
            "run_id": run.id,
            "run_attempt": job.attempt,
            "name": job.spec.name or job.spec.key,
            "workflow_name": run.workflow,
            "head_branch": run.head.branch,
            "head_sha": head_sha(run),
            "labels": job.spec.labels,
            "status": status,
            "conclusion": job.conclusion if over else None,
            "created_at": timestamp(job.created_at),
            "started_at": timestamp(job.started_at if started else job.created_at),
            "completed_at": timestamp(job.ended_at if over else None),
            **self._runner_of(job, started),
            "steps": [
                _step(*each, timed=not (over and job.killed_by is Killer.LOST))
                for each in sorted(job.steps.items())
            ]
            if started
            else [],
            "url": f"{repo_url}/actions/jobs/{job.id}",
            "run_url": f"{repo_url}/actions/runs/{run.id}",
            "check_run_url": f"{repo_url}/check-runs/{job.id}",
            "html_url": f"{self._url}/{run.repo.name}/actions/runs/{run.id}/job/{job.id}",
        }

    def annotation(self, job: Job, message: str) -> Json:
        return {
            "path": ".github",
            "blob_href": f"{self._url}/{job.run.repo.name}/blob/{head_sha(job.run)}/.github",
            "start_line": 1,
            "end_line": 1,
            "start_column": None,
            "end_column": None,
            "annotation_level": "failure",
            "title": "",
            "message": message,
            "raw_details": "",
        }

    def _runner_of(self, job: Job, started: bool) -> Json:
        values: tuple[Any, ...]
        if not started:
            values = (0, "", 0, "") if self._github.quirks.queued_job_runner_is_zero else (None,) * 4
        elif job.runner:
            values = (job.runner.id, job.runner.name, 1, "Default")
        else:
            values = (job.id, f"GitHub Actions {job.id}", 0, "GitHub Actions")
        names = ("runner_id", "runner_name", "runner_group_id", "runner_group_name")
        return dict(zip(names, values, strict=True))


def _fork(run: Run) -> Repo:
    name = f"{run.head.fork}/{run.repo.name.partition('/')[2]}"
    return Repo(crc32(name.encode()), name, run.repo.private, ())


def _step(number: int, step: Step, timed: bool) -> Json:
    return {
        "number": number,
        "name": step.name,
        "status": Status.COMPLETED if step.conclusion else Status.IN_PROGRESS,
        "conclusion": step.conclusion,
        "started_at": timestamp(step.started_at if timed else None),
        "completed_at": timestamp(step.ended_at if timed else None),
    }


def runner(runner: Runner) -> Json:
    return {
        "id": runner.id,
        "name": runner.name,
        "os": "unknown" if not runner.version else "macOS" if "macos" in runner.offers else "Linux",
        "status": "online" if runner.listed_online else "offline",
        "busy": runner.busy,
        "ephemeral": runner.ephemeral,
        **({"version": runner.version} if runner.version else {}),
        "labels": [
            {
                "id": crc32(label.lower().encode()),
                "name": label,
                "type": "read-only" if label.lower() in READ_ONLY_LABELS else "custom",
            }
            for label in runner.labels
        ],
    }
