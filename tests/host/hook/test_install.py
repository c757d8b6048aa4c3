import json
import os
import shutil

import pytest

from runyard.cli.hooks import app
from runyard.cli.terminal import Failure
from runyard.config.load import load_settings
from runyard.host.errors import HostError
from runyard.host.hook.envfile import EnvFile
from runyard.host.hook.stubs import STAGES

STARTED, COMPLETED = STAGES.values()


def snapshot(root):
    return {path: (path.lstat().st_ino, path.lstat().st_mtime_ns) for path in root.rglob("*")}


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def with_hook(host, text, name="theirs.sh", variable=STARTED):
    return host.bare_runner("a", f"{variable}={script(host.root / name, text)}\n")


@pytest.fixture
def command(host, capsys):
    """Runs `runyard hooks install --json`, and returns its runners and whether it succeeded."""

    def run(*arguments):
        succeeded = True
        try:
            words = ["install", *map(str, arguments), "--json", "--config", str(host.config)]
            app(words, result_action="return_value", exit_on_error=False)
        except Failure:
            succeeded = False
        return json.loads(capsys.readouterr().out or "{}").get("runners"), succeeded

    host.write_config()
    return run


def test_install_is_a_dry_run_that_changes_nothing_until_apply(host, command):
    folder = host.bare_runner("a", "LANG=C\n")
    before = snapshot(host.root)
    (planned,), _ = command(folder, "--restart")
    assert snapshot(host.root) == before
    (done,), succeeded = command(folder, "--apply")
    assert (succeeded, done["steps"]) == (True, planned["steps"])
    host.job("a").started()
    assert host.entries() == [("a", True)]


def test_a_second_install_or_publish_writes_nothing(host, command):
    folder = host.bare_runner("a")
    command(folder, "--apply")
    before = snapshot(host.root)
    assert command(folder, "--apply")[0][0]["steps"] == []
    host.site.publish(load_settings(host.config).host, host.config)
    assert snapshot(host.root) == before


def test_each_bad_folder_is_named_and_left_alone_and_the_rest_go_on(host, command):
    linked = host.bare_runner("linked")
    (linked / ".env").symlink_to(host.config)
    bad = [
        host.root / "missing",
        linked,
        host.bare_runner("with space"),
        host.bare_runner("wide", "A=b\n".encode("utf-16")),
        host.bare_runner("huge", "A=b\n" * 300_000),
        host.bare_runner("python", f"{STARTED}=/hooks/start.py\n"),
    ]
    before = [*map(snapshot, bad)]
    (*failed, good), succeeded = command(*bad, host.bare_runner("good"), "--apply")
    assert all(each["folder"] in each["error"] for each in failed)
    assert (succeeded, good["error"], host.site.is_installed(host.root / "good")) == (False, "", True)
    assert [*map(snapshot, bad)] == before


def test_with_no_folder_and_no_adopted_runner_it_fails_and_writes_nothing(host, command):
    assert command("--apply") == (None, False)
    assert not host.state_dir.exists()


def test_remove_is_a_dry_run_too_and_finds_runners_that_were_never_adopted(host, command):
    folder = host.runner("a")
    command("--remove")
    assert host.site.is_installed(folder)
    command("--remove", "--apply")
    assert not host.site.is_installed(folder)


def test_new_runners_inherit_the_hooks_for_as_long_as_any_runner_has_them(host):
    assert not host.site.in_use()
    first, second = host.runner("a"), host.runner("b")
    host.site.remove(first)
    assert host.site.in_use()
    shutil.rmtree(second)
    assert not host.site.in_use()


@pytest.mark.parametrize(
    "content",
    [
        "",
        "A=1\n\n# note\n B = 'two' \n",
        "\ufeffA=1\r\nB=2\r\n",
        f"\ufeff{STARTED}=/x.sh\r\nB=2\r\n",
        f"{STARTED}=/first.sh\nA=1\n{STARTED}=/last.sh\n#{STARTED}=/not.sh\n",
        f"{STARTED}=/first.sh\n{STARTED}=\nRUNNER_PERFLOG=\n",
        b"A=\xff\x0c\x85\rB=2\r",
    ],
)
def test_every_other_line_is_kept_and_remove_puts_back_the_very_same_file(host, content):
    folder = host.bare_runner("a", content)
    before = (folder / ".env").read_bytes()
    host.site.install(folder)
    after = (folder / ".env").read_bytes()
    assert host.site.is_installed(folder)
    assert EnvFile(folder).get("RUNNER_PERFLOG") == f"{folder}/_diag/runyard"
    assert (b"\r\n" in before) == (after.count(b"\r\n") == len(after.splitlines()))
    host.site.remove(folder)
    assert (folder / ".env").read_bytes() == before


def test_a_last_line_with_no_newline_stays_whole_and_so_do_the_mode_owner_and_counters(host):
    folder = host.bare_runner("a", "RUNNER_PERFLOG=/theirs")
    env = folder / ".env"
    env.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(env, 12345, 54321)
    before = env.stat()
    host.site.install(folder)
    after = env.stat()
    assert EnvFile(folder).get("RUNNER_PERFLOG") == "/theirs"
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert after.st_ino != before.st_ino  # replaced whole, never rewritten in place


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("our_hook_works", [True, False])
def test_an_earlier_hook_still_runs_and_still_decides_the_exit_code(host, stage, our_hook_works):
    if our_hook_works:
        host.configure()
    theirs = "false | true; echo theirs; (exit 7); echo too far"
    host.site.install(with_hook(host, theirs, "it's$.sh", STAGES[stage]))
    job = host.job("a", stage).through()
    assert (job.exit_code, "theirs" in job.log, "too far" in job.log) == (7, True, False)


def test_an_earlier_hook_runs_only_once_the_job_has_its_slot(host):
    host.configure()
    host.site.install(with_hook(host, "echo theirs"))
    first, second = host.job("first").started(), host.job("a").held()
    assert "theirs" not in second.log
    first.end()
    assert "theirs" in second.started().log


@pytest.mark.parametrize(
    ("name", "program", "arguments"),
    [("x.js", "externals/node20/bin/node", "{}"), ("x.ps1", "tools/pwsh", "-command . '{}'")],
)
def test_earlier_hooks_in_other_languages_are_started_as_the_runner_starts_them(
    host, name, program, arguments
):
    folder = with_hook(host, "", name)
    script(folder / program, '#!/bin/sh\necho "$@"; exit 4')
    host.site.install(folder)
    job = host.job("a", PATH=f"{folder}/tools:{os.environ['PATH']}").through()
    assert (job.exit_code, job.log.splitlines()[-2]) == (4, arguments.format(host.root / name))


def test_an_old_admission_hook_draws_a_warning_and_replace_stops_it_until_remove(host):
    folder = with_hook(host, "echo theirs $FLEET_ADMIT_MODE")
    before = (folder / ".env").read_bytes()
    (warning,) = host.site.install(folder).warnings
    assert "--replace" in warning
    assert host.site.install(folder, replace=True).warnings == ()
    host.site.install(folder)
    assert "theirs" not in host.job("a").started().log
    host.site.remove(folder)
    assert (folder / ".env").read_bytes() == before


def test_after_remove_a_listener_that_has_not_restarted_runs_only_the_earlier_hook(host):
    host.configure()
    folder = with_hook(host, "echo theirs")
    host.site.install(folder)
    remembered = EnvFile(folder).get(STARTED)
    host.site.remove(folder)
    assert "theirs" in host.job("a", HOOK=remembered).started().log
    assert host.entries() == []


def test_a_copy_of_a_runner_gets_hooks_of_its_own_and_is_not_gated_twice(host):
    host.configure()
    host.site.install(with_hook(host, "echo theirs"))
    copy = shutil.copytree(host.root / "a", host.root / "copy")
    assert not host.site.is_installed(copy)
    host.site.install(copy)
    assert host.job("copy").started().log.count("theirs") == 1
    assert host.entries() == [("copy", True)]
    assert EnvFile(copy).get("RUNNER_PERFLOG") == f"{copy}/_diag/runyard"


def test_an_earlier_hook_is_never_dropped_because_the_note_of_it_was_lost(host):
    folder = with_hook(host, "exit 3")
    host.site.install(folder)
    (folder / ".runyard-hooks.json").unlink()
    with pytest.raises(HostError):
        host.site.install(folder)
    assert host.job("a").through().exit_code == 3


def test_the_completed_hook_deletes_counters_that_have_grown_long(host):
    host.configure(mode="off")
    counters = host.runner("a") / "_diag/runyard"
    counters.mkdir(parents=True)
    (counters / "Runner.perf").write_bytes(b"\n" * 300_000)
    (counters / "Worker.perf").write_bytes(b"\n" * 1000)
    host.job("a", "completed").started()
    assert os.listdir(counters) == ["Worker.perf"]
