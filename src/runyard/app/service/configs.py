"""One config becomes two: the controller's, and the agent's with [host] and [admission]."""

import tomllib
from pathlib import Path
from urllib.parse import quote

from runyard.app.service.places import HOST_TABLES
from runyard.app.service.probe import PASSFILE, PASSFILE_IN_URL, Reading, Secret
from runyard.config.editing import Draft
from runyard.config.settings import Address

LINK = Address("127.0.0.1", 7879)
STORE_URL = ("store", "url")
JOB_PATH = ("host", "env", "PATH")


def secret_file(state_dir: Path, secret: Secret) -> Path:
    return state_dir / "secrets" / secret.key[-1].removesuffix("_file").replace("_", "-")


def controller_draft(reading: Reading, state_dir: Path) -> Draft:
    draft = Draft(reading.file, reading.text)
    draft.set(("state_dir",), str(state_dir))
    if reading.in_process:
        for table in HOST_TABLES:
            draft.remove((table,))
        draft.set(("host", "in_process"), False)
    if not reading.agents_listen:
        draft.set(("agents", "listen"), f"{LINK.host}:{LINK.port}")
    for repo in reading.new_repos:
        draft.add_item(("github", "repos"), repo)
    for secret in reading.secrets:
        file = str(secret_file(state_dir, secret))
        if secret.key == PASSFILE:
            draft.set(STORE_URL, PASSFILE_IN_URL.sub(quote(file), draft.get(STORE_URL)))
        else:
            draft.set(secret.key, file)
    return draft


def agent_draft(reading: Reading, state_dir: Path, job_user: str, job_path: str) -> Draft:
    draft = Draft(reading.file, reading.text)
    for key in tomllib.loads(reading.text).keys() - {"state_dir", *HOST_TABLES}:
        draft.remove((key,))
    draft.set(("state_dir",), str(state_dir))
    draft.set(("host", "name"), reading.host_name)  # a Mac's hostname changes with its network
    draft.set(("host", "run_as"), job_user)
    if reading.runner_dir:
        draft.set(("host", "runner_dir"), str(reading.runner_dir))
    draft.set(JOB_PATH, job_path)
    return draft
