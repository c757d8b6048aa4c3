"""The scripts that a runner's `.env` names.

They are in the runner's own folder, because the runner fails every job whose hook is missing: a state folder
that is deleted or not mounted must cost no job.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from runyard.host.errors import HostError

STAGES = {"started": "ACTIONS_RUNNER_HOOK_JOB_STARTED", "completed": "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"}
STAGE_FILE = "_diag/runyard-stage"  # the last stage that our hook is done with, however that went

_HEAD = "# Written by `runyard hooks install`, which overwrites any change.\nset +e\n"
# The subshell keeps whatever goes wrong in it, even a syntax error, from deciding the exit code.
_OURS = """(
  {site} runner={runner} stage={stage}
  . "$site/hook.sh"
) || echo "runyard: not holding this job: the hook is missing or damaged; run runyard hooks install --apply"
{{ echo {stage} >{runner}/{stage_file}; }} 2>/dev/null
"""
# Its own age tells a report of this job from that of an earlier one in the same work folder.
_SINGLE_USE = """set +e
(
  {site} runner={runner} began={stub}
  . "$site/completed.sh"
)
"""
# Each as the runner itself would run it.
_THEIRS = {
    ".sh": """command -v bash >/dev/null && exec bash -e {path}
exec sh -e {path}
""",
    ".js": """for node in {runner}/externals/node20/bin/node {runner}/externals/node*/bin/node; do
  [ -x "$node" ] && break
done
exec "$node" {path}
""",
    ".ps1": """command -v pwsh >/dev/null && exec pwsh -command {sourced}
exec powershell -command {sourced}
""",
}


def stub_path(folder: Path, stage: str) -> Path:
    return folder / f"runyard-job-{stage}.sh"


def site_word(site: Path) -> str:
    return f"site={quote(str(site))}"


def stub_text(folder: Path, stage: str, site: Path | None, chained: str | None) -> str:
    """Without a site it only stands in for `chained`. Its exit code is that of `chained`, or else 0."""
    runner = quote(str(folder))
    text = _HEAD
    if site:
        text += _OURS.format(site=site_word(site), runner=runner, stage=stage, stage_file=STAGE_FILE)
    return text + _ending(runner, stage, chained)


def single_use_hook(
    root: Path, site: Path, env: Mapping[str, str]
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Files for the runner's root, and variables for its environment. None where they would fail its job."""
    name, stub, runner = STAGES["completed"], stub_path(root, "completed"), quote(str(root))
    theirs = env.get(name)
    if not _is_runnable(root) or (theirs and not can_chain(theirs)):
        return {}, {}
    text = _SINGLE_USE.format(site=site_word(site), runner=runner, stub=quote(str(stub)))
    return {stub.name: os.fsencode(text + _ending(runner, "completed", theirs))}, {name: str(stub)}


def _ending(runner: str, stage: str, chained: str | None) -> str:
    if not chained:
        return "exit 0\n"
    sourced = quote(". '{}'".format(chained.replace("'", "''")))
    theirs = _THEIRS[Path(chained).suffix].format(path=quote(chained), runner=runner, sourced=sourced)
    return f"export {STAGES[stage]}={quote(chained)}\n{theirs}"


def can_chain(hook: str) -> bool:
    return Path(hook).suffix in _THEIRS


def _is_runnable(folder: Path) -> bool:
    return not any(each.isspace() or each == '"' or not each.isprintable() for each in str(folder))


def check_folder(folder: Path) -> None:
    if not (folder / "bin/Runner.Listener").exists():
        raise HostError(f"{folder} is not a runner's folder: name the one that has config.sh and bin")
    if not _is_runnable(folder):
        raise HostError(
            f"the runner cannot start a hook from {folder}, as it does not quote the path: "
            "move it to a path without spaces or quotes"
        )
