"""The ways in which a workflow can start, each with what is known of its context."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from runyard.core.jobs import owner_of
from runyard.workflows.expressions import UNKNOWN, Context, Either, Partial, Unknown, either, resolve
from runyard.workflows.reader import Unreadable, as_text, listed, table
from runyard.workflows.workflow import Workflow

MOST_SCHEDULES = 100
PULL_REQUESTS = ("pull_request", "pull_request_target")
# Stand-in values, with a character that no real name has.
STRANGER = "<stranger>"
FORK = f"{STRANGER}/fork"
OF_ONE_PUSH = "<push>"

_REVIEWS = ("pull_request_review", "pull_request_review_comment")  # which anyone can write
_WITHOUT_PULL_REQUEST = ("push", "schedule", "workflow_dispatch", "merge_group", "release", "workflow_run")
_USUAL_ACTIONS = ("opened", "synchronize", "reopened")
_AUTHORS_ACTIONS = (*_USUAL_ACTIONS, "edited", "ready_for_review")


@dataclass(frozen=True, slots=True, eq=False)
class Occasion:
    event: str
    line: int
    context: Context
    cron: str = ""
    from_fork: bool = False  # opened by a stranger, and not yet labelled by a maintainer
    supersedes: bool = False  # it is a further push to a pull request

    @property
    def has_free_inputs(self) -> bool:
        """Whoever starts it may give others than the defaults."""
        return self.event in ("workflow_dispatch", "workflow_call")


def occasions(workflow: Workflow, repo: str) -> Iterator[Occasion]:
    """`repo` is empty if unknown. Raises `Unreadable`."""
    for event, written in workflow.triggers.items():
        line = workflow.triggers.lines[event]
        if event == "schedule":
            if len(listed(written)) > MOST_SCHEDULES:
                raise Unreadable(f"it is over the limit of {MOST_SCHEDULES} schedules; merge some", line)
            for entry in map(table, listed(written)):
                cron = as_text(entry.get("cron"))
                yield Occasion(
                    event, entry.lines.get("cron", line), _context(event, repo, schedule=cron), cron
                )
        elif event in PULL_REQUESTS:
            actions = [*map(as_text, listed(table(written).get("types")))] or _USUAL_ACTIONS
            context = _context(event, repo, action=either(actions))
            yield Occasion(event, line, context, supersedes="synchronize" in actions)
            if unaided := [action for action in actions if action in _AUTHORS_ACTIONS]:
                yield Occasion(event, line, _fork_context(event, repo, either(unaided)), from_fork=True)
        else:
            yield Occasion(event, line, _context(event, repo) | {"inputs": default_inputs(workflow, event)})
            if event in _REVIEWS:
                yield Occasion(event, line, _fork_context(event, repo, UNKNOWN), from_fork=True)


def default_inputs(workflow: Workflow, event: str, *, given: Context | None = None) -> dict[str, Any]:
    """`given` are a caller's. Without a caller, an input that has no default could be anything."""
    inputs = {}
    for name, written in table(table(workflow.triggers.get(event)).get("inputs")).items():
        declared = table(written)
        value: Any
        if given is None and declared.get("type") == "boolean":
            value = Either((True, False))
        elif given is None and "options" in declared:
            value = either(map(as_text, listed(declared["options"])))
        else:
            value = resolve(declared.get("default"), {})
        inputs[name.lower()] = UNKNOWN if given is None and value in (None, "") else value
    return inputs | {name.lower(): value for name, value in (given or {}).items()}


def on_a_further_push(context: Context) -> Context:
    """What differs between two pushes to one pull request has a value that says so."""
    github = context["github"]
    pull = Partial(number=1.0, head=Partial(sha=OF_ONE_PUSH, ref="branch"))
    event = Partial(github["event"], action="synchronize", number=1.0, pull_request=pull, after=OF_ONE_PUSH)
    same = dict.fromkeys(("workflow", "workflow_ref", "ref_name", "head_ref"), "same")
    differing = dict.fromkeys(("run_id", "run_number"), OF_ONE_PUSH)
    if github["event_name"] == "pull_request":
        same["ref"], differing["sha"] = "refs/pull/1/merge", OF_ONE_PUSH
    return {**context, "github": Partial(github, event=event, **same, **differing)}


def _context(event: str, repo: str, **payload: Any) -> dict[str, Any]:
    github = Partial(
        repository=repo or Unknown(unlike=FORK),
        repository_owner=owner_of(repo) or Unknown(unlike=STRANGER),
        repository_id=Unknown(unlike=FORK),
        event=Partial(payload),
    )
    github["event"]["repository"] = Partial(
        full_name=github["repository"], id=github["repository_id"], url=Unknown(unlike=FORK)
    )
    if event != "workflow_call":  # a called workflow has its caller's event
        github["event_name"] = event
    if event in _WITHOUT_PULL_REQUEST:
        github["event"]["pull_request"] = None
        github["base_ref"] = github["head_ref"] = ""
    elif event in PULL_REQUESTS:
        github["base_ref"] = github["head_ref"] = Unknown(unlike="")
        github["event"]["head_commit"], github["ref_type"] = None, "branch"
    if event in ("push", "schedule", *PULL_REQUESTS):
        github["event"]["inputs"] = None
    if event == "pull_request":
        github["ref"], github["ref_name"] = "refs/pull/1/merge", "1/merge"
        github["event"]["repository"]["default_branch"] = "<default>"
    return {"github": github, "inputs": {}}


def _fork_context(event: str, repo: str, action: Any) -> Context:
    user = Partial(login=STRANGER)
    context = _context(event, repo, action=action, label=None, sender=user)
    github = context["github"]
    github["event"]["repository"]["private"] = False
    github["event"]["review"] = github["event"]["comment"] = Partial(user=user, author_association="NONE")
    fork = Partial(dict.fromkeys(("full_name", "id", "url"), FORK), fork=True, owner=user)
    github["event"]["pull_request"] = Partial(
        head=Partial(repo=fork, user=user, label=f"{STRANGER}:branch"),
        base=Partial(repo=github["event"]["repository"]),
        user=user,
        author_association="NONE",
        labels=[],
        merged=False,
    )
    github["actor"] = github["triggering_actor"] = STRANGER
    return context
