"""`runyard init` as a real process. The tests play the person at the terminal and at the browser."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from html import unescape

import httpx2
import pytest

from tests.support.waiting import until

PAGE = re.compile(r"^ +(http://127\.0\.0\.1:\d+/[\w-]{20,})$", re.MULTILINE)
FORM = re.compile(r'action="([^"]+)"><input type="hidden" name="manifest" value="([^"]+)"')


class Init:
    def __init__(self, process, log, keyboard):
        self.process, self._log, self._keyboard, self._seen = process, log, keyboard, 0

    @property
    def said(self):
        return self._log.read_text()

    def answer(self, prompt, line):
        until(lambda: prompt in self.said[self._seen :], prompt, 60)
        self._seen = len(self.said)
        os.write(self._keyboard, f"{line}\n".encode())

    def forms(self):
        """The page's address, and each of its buttons as an address and a manifest."""
        url = until(lambda: PAGE.search(self.said), "the page's address", 60)[1]
        return url, [(unescape(to), unescape(manifest)) for to, manifest in FORM.findall(get(url).text)]

    def end(self, exit_code=0):
        output, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == exit_code, self.said
        return output


def get(url, **options):
    return httpx2.get(url, trust_env=False, verify=False, timeout=30, **options)


def submit(github, form):
    """Returns where GitHub sends the browser back to."""
    return github.rest.post(form[0], data={"manifest": form[1]}).headers["location"]


@pytest.fixture
def config(tmp_path):
    return tmp_path / "conf" / "config.toml"


@pytest.fixture
def init(github, config, tmp_path):
    with ExitStack() as stack:

        def start(*flags, terminal=False, token=github.token, runyard=("-m", "runyard")):
            keyboard, stdin = pty.openpty()
            for each in (keyboard, stdin):
                stack.callback(os.close, each)
            process = subprocess.Popen(
                [
                    sys.executable,
                    *runyard,
                    "init",
                    "--config",
                    config,
                    "--github-url",
                    github.url,
                    *flags,
                ],
                env={"HOME": str(tmp_path), "PATH": str(tmp_path), "GITHUB_TOKEN": token},
                stdin=stdin if terminal else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context((tmp_path / "said").open("w")),
                text=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return Init(process, tmp_path / "said", keyboard)

        yield start


def test_prompts_add_to_a_config_and_keep_all_that_it_had(init, github, config):
    github.add_repo("acme/docs", private=False)
    github.add_repo("acme/old")
    github.queue_job("acme/app")
    config.parent.mkdir()
    mine = f'# Mine\n[github]\nurl = "{github.url}"\nrepos = ["Acme/Old"] # first\n\n[host]\nslots = 7\n'
    config.write_bytes(mine.replace("\n", "\r\n").encode("utf-8-sig"))

    run = init(terminal=True)
    run.answer("A number", "9")
    run.answer("A number", "")
    run.answer("Numbers", "1 77")
    run.answer("Numbers", "1, 2 acme/old")
    run.answer("full name", "acme/docs")
    assert "borrows" in run.end()

    text = config.read_bytes().decode()
    assert tomllib.loads(text) == {
        "github": {
            "url": github.url,
            "repos": ["Acme/Old", "acme/app", "acme/docs"],
            "allow_public": ["acme/docs"],
        },
        "host": {"slots": 7},
    }
    assert text.startswith("# Mine\r\n")
    assert "# first\r\n" in text
    assert [call.status for call in github.calls("generate-jitconfig")] == [201]
    assert (github.runners(), github.apps(), list(config.parent.iterdir())) == ([], [], [config])


@pytest.mark.parametrize(
    ("flags", "exit_code", "fix"),
    [
        ([], 2, "--repo"),
        (["--repo", "acme/docs"], 2, "--allow-public acme/docs"),
        (["--repo", "acme/app", "--repo", "acme/typo"], 1, "acme/typo"),
    ],
)
def test_with_no_terminal_what_cannot_work_is_refused_and_not_written(
    init, github, config, flags, exit_code, fix
):
    github.add_repo("acme/docs", private=False)
    run = init(*flags)
    run.end(exit_code)
    assert fix in run.said
    assert not config.exists()


def test_a_registration_whose_answer_is_lost_is_removed_with_an_earlier_one_and_no_other(
    init, github, config
):
    for name in ("runyard-init-0123abcd", "theirs"):
        github.jit_config("acme/app", name)
    github.inject("generate-jitconfig", status=502, after=True)
    github.inject("DELETE", status=502)
    init("--repo", "acme/*").end(1)
    assert [runner.name for runner in github.runners()] == ["theirs"]
    assert not config.exists()


def test_being_stopped_in_the_middle_of_the_trial_leaves_no_runner(init, github):
    github.inject("generate-jitconfig", hang=True, after=True)
    run = init("--org", "acme")
    until(github.runners, "the trial runner", 60)
    run.process.terminate()
    github.clear_faults()
    run.end(-signal.SIGTERM)
    assert github.runners() == []


def test_an_app_for_the_lambda_survives_a_wrong_visitor_a_hiccup_and_an_interruption(init, github, config):
    flags = ("--controller", "lambda", "--org", "acme", "--json")
    run = init(*flags, token="")
    page, [form] = run.forms()
    assert get(page.rpartition("/")[0]).status_code == 403
    assert get(page, headers={"host": "example.com"}).status_code == 403
    back = submit(github, form)
    assert get(f"{back}x").status_code == 403
    assert github.calls("conversions") == []
    github.inject("conversions", status=502)
    assert get(back).status_code == 502
    install_page = get(back).headers["location"]
    until(lambda: github.calls("/installation"), "a look for the installation")
    with pytest.raises(httpx2.ConnectError):
        get(page)
    run.process.send_signal(signal.SIGINT)
    run.end(130)

    [app] = github.apps()
    get(install_page).raise_for_status()
    run = init(*flags, token="")
    result = json.loads(run.end())
    key = config.with_name(f"app-{app.id}.pem")
    assert (result["app"], result["registered_with"]) == (
        {"id": str(app.id), "private_key_file": str(key)},
        "acme",
    )
    assert (key.read_text(), key.stat().st_mode & 0o777) == (app.private_key, 0o600)
    assert tomllib.loads(config.read_text())["aws"] == {"controller": "lambda"}
    assert app.permissions == {
        "actions": "write",
        "organization_self_hosted_runners": "write",
        **dict.fromkeys(["checks", "contents", "metadata"], "read"),
    }
    [hook] = github.hooks()
    assert (hook.active, hook.events) == (True, ["workflow_job", "workflow_run"])
    assert (len(github.apps()), github.runners()) == (1, [])


def test_no_app_is_made_for_the_lambda_by_a_user_who_runs_jobs(init, config, tmp_path):
    (tmp_path / ".local/state/runyard/host").mkdir(parents=True)
    run = init("--controller", "lambda", "--repo", "acme/app")
    run.end(2)
    assert "another user" in run.said
    assert not config.parent.exists()


def test_no_app_is_made_for_a_service_where_another_user_could_read_its_key(init, config):
    config.parent.mkdir()
    if os.geteuid() == 0:
        os.chown(config.parent, 12345, 12345)
    run = init("--controller", "service", "--repo", "acme/app")
    run.end(2)
    assert "sudo" in run.said
    assert list(config.parent.iterdir()) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="a service is set up by root")
def test_with_no_login_a_service_gets_an_app_and_then_chooses_among_its_repositories(init, github, config):
    github.add_repo("sandbox-user/site", org=False)
    run = init(terminal=True, token="")
    run.answer("A number", "2")
    run.answer("owns the repositories", "Sandbox-User")
    _, [_, personal] = run.forms()
    get(submit(github, personal))
    until(lambda: "Waiting" in run.said, "the wait for an installation")
    [app] = github.apps()
    github.install_app(app.id, "sandbox-user")
    run.answer("Numbers", "1")
    assert "service install --config" in run.end()
    assert tomllib.loads(config.read_text())["github"]["repos"] == ["sandbox-user/site"]
    assert {(each.stat().st_uid, each.stat().st_mode & 0o777) for each in config.parent.iterdir()} == {
        (0, 0o600)
    }
    assert (app.permissions["administration"], github.hooks(), github.runners()) == ("write", [], [])


@pytest.mark.skipif(os.geteuid() != 0, reason="a service is set up by root")
def test_an_installed_services_new_key_is_its_controllers_alone(init, github, config, tmp_path):
    state, installed = tmp_path / "state", tmp_path / "etc/runyard/controller/config.toml"
    for folder in (state / "secrets", installed.parent, config.parent):
        folder.mkdir(parents=True)
    installed.write_text(f'state_dir = "{state}"\n[github]\nurl = "{github.url}"\nrepos = ["acme/app"]\n')
    (tmp_path / "etc/runyard/agent.toml").touch()
    config.symlink_to(installed)
    for path in (state / "secrets", installed):
        os.chown(path, 12345, 12345)
    rooted = "import runyard.app.service.places as p, runyard.cli as c; p.ROOT = p.Path.home(); c.main()"

    run = init("--json", token="", runyard=("-c", rooted))
    get(submit(github, run.forms()[1][0]))
    github.install_app(github.apps()[0].id, "acme")
    assert json.loads(run.end())["controller"] == "service"
    [key] = (state / "secrets").iterdir()
    assert (key.stat().st_uid, key.stat().st_mode & 0o777, installed.stat().st_uid) == (12345, 0o600, 12345)
    assert tomllib.loads(config.read_text())["github"]["app"]["private_key_file"] == str(key)
