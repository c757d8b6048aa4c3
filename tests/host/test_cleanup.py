import json
import os
import subprocess
import time
from dataclasses import replace

import pytest

from runyard.app.upkeep.cleanup import Fate, clean_up
from runyard.cli.cleanup import cleanup
from runyard.config.load import load_settings
from runyard.host import trees
from runyard.host.hook.rollout import Request, roll_out
from runyard.host.standing.census import Census
from runyard.host.upkeep.litter import Guard, InUse, Kind, Litter, set_aside
from tests.host.rig import OURSELVES
from tests.host.standing_rig import adopt
from tests.support.waiting import until


def configured(folder, floor_gb=0):
    (folder / "home").mkdir(exist_ok=True)
    run_as = f'run_as = "{OURSELVES}"' if OURSELVES else ""
    (folder / "config.toml").write_text(
        f'state_dir = "state"\n[admission]\nmode = "enforce"\n[host]\n{run_as}\n'
        f'min_free_disk_gb = {floor_gb}\nenv.HOME = "{folder}/home"\nenv.XDG_CACHE_HOME = ""\n'
    )
    return load_settings(folder / "config.toml")


@pytest.fixture(autouse=True)
def scratch_home(open_folder, monkeypatch):
    monkeypatch.setenv("HOME", str(open_folder / "home"))
    for name in ("XDG_CACHE_HOME", "PLAYWRIGHT_BROWSERS_PATH"):
        monkeypatch.delenv(name, raising=False)
    # Other tests' jobs run on this machine as this user, and one whose home cannot be read holds up any.
    everyones = Census.workers
    ours = str(open_folder.resolve())
    monkeypatch.setattr(
        Census, "workers", lambda census: [w for w in everyones(census) if w.folder.startswith(ours)]
    )


def plant(base, path, days=40, text="x" * 5000):
    file = base / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    for each in (file, *file.parents):
        if each.is_relative_to(base):
            os.utime(each, (0, time.time() - days * 86_400))
    return file


def usual(folder):
    return (
        folder
        / ("home/Library/Caches" if os.uname().sysname == "Darwin" else "home/.cache")
        / "ms-playwright"
    )


def test_a_dry_run_changes_nothing_and_apply_takes_only_what_is_old(yard, capsys):
    folder, runner = yard.folder, yard.install("r")
    settings, cache, own = configured(folder), usual(folder), yard.state_dir / "host"
    adopt(yard.state_dir, runner)
    going = [
        plant(own, "installs/before/f"),
        plant(own, "work/acme/app/1/f"),
        plant(own, "browsers/acme/1/playwright/webkit-1/f"),
        plant(runner, "_work/app/app/f"),
        plant(runner, "_diag/Worker_1.log"),
        plant(runner, "externals.2.9.0/f"),
        plant(runner, "_work/_update/f"),
        plant(runner, "_work/emptied/f"),
        plant(cache, "chromium-1/INSTALLATION_COMPLETE"),
        plant(cache, "__dirlock/f", days=1),
        plant(folder, "home/Library/Developer/Xcode/DerivedData/App-abc/f"),
    ]
    staying = [
        plant(own, "work/acme/app/2/f", days=1),
        plant(runner, "_work/_tool/node/f"),
        plant(runner, "_work/new/new/f", days=1),
        plant(runner, "_diag/Worker_2.log", days=1),
        plant(runner, "externals.2.10.0/f"),
        plant(runner, "externals.2.11.0/f"),
        plant(runner, "_work/_PipelineMapping/acme/emptied/f"),
        plant(runner, "_work/ccache/f"),
        plant(own, "installs/now/f"),
        plant(own, "installs/next/f"),
        plant(cache, "android-34/f"),
        in_daily_use := plant(cache, "chromium-3/INSTALLATION_COMPLETE"),
        plant(cache, "chromium-2/INSTALLATION_COMPLETE"),
        plant(cache, ".links/a", text=f"{folder}/package"),
        plant(folder, "package/browsers.json", text='{"revision": "2"}'),
        plant(folder, "outside/outside/f"),
    ]
    for link in ("_work/outside", "_work/app/link", "_diag/pages"):
        (runner / link).symlink_to(folder / "outside")
    (runner / "externals").symlink_to("externals.2.10.0")
    (runner / "bin").rename(runner / "bin.2.10.0")
    (runner / "bin").symlink_to("bin.2.10.0")
    (own / "installs/current").symlink_to("now")
    for path in ("externals", "bin", "_work/app/link", "_work/app", own / "installs/current"):
        os.utime(runner / path, (0, time.time() - 30 * 86_400), follow_symlinks=False)
    os.utime(in_daily_use, (time.time(), 1))
    former, now, coming = (own / "installs" / name for name in ("before", "now", "next"))
    until(lambda: now.touch() or now.stat().st_ctime > former.stat().st_ctime, "the clock to move")
    coming.touch()
    before = sorted(folder.rglob("*"))

    cleanup(config=settings.file, json=True)
    dry = json.loads(capsys.readouterr().out)
    assert sorted(folder.rglob("*")) == before
    done = clean_up(settings, apply=True)

    assert done.total_bytes == dry["total_bytes"] >= 5000 * len(going)
    assert {item.kind for item in done.items if item.fate is Fate.REMOVED} == set(Kind) - {Kind.LEFTOVER}
    assert {item["kind"] for item in dry["items"]} == {item.kind for item in done.items}
    assert [file for file in going + staying if file.exists()] == staying
    assert not list(folder.rglob(".runyard-removed-*"))


def test_the_checkouts_of_a_runner_that_was_unregistered_are_still_taken(yard):
    runner = yard.install("r")
    adopt(yard.state_dir, runner)
    checkout = plant(runner, "_work/app/app/f")
    (runner / ".runner").unlink()
    items = clean_up(configured(yard.folder), apply=True).items
    assert ([item.fate for item in items], checkout.exists()) == ([Fate.REMOVED], False)


def test_nothing_is_taken_from_a_running_job_with_the_agent_running_or_not(yard):
    settings = configured(yard.folder)
    yard.tending("r", env=settings.host.env)
    standing = yard.occupy("r", "touch mine")
    single = yard.hold_job("r1", "touch mine $PLAYWRIGHT_BROWSERS_PATH/mine")
    plant(usual(yard.folder), "chromium-1/INSTALLATION_COMPLETE")

    for _ in range(2):
        items = clean_up(settings, apply=True, older_than_days=0).items
        assert {item.fate for item in items} == {Fate.IN_USE}
        assert [item.kind for item in items].count(Kind.BROWSERS) == 2
        yard.stop()

    assert len(list(yard.folder.rglob("mine"))) == 3
    yard.finish("r", standing)
    yard.finish("r1", single)


def test_a_job_held_for_disk_does_not_block_the_cleanup_and_then_runs(yard):
    settings, runner = configured(yard.folder, floor_gb=10**6), yard.install("r")
    roll_out(settings, [runner], Request(apply=True, restart=False, remove=False, replace=False))
    yard.take_in("r")
    old = plant(runner, "_work/app/app/build", days=0)
    job = yard.give_job("r", "touch made")
    until(lambda: list(yard.state_dir.glob("host/ledger/bell-*")), "the job to be held")

    clean_up(settings, apply=True)
    assert not old.exists()

    roomy = replace(
        settings, host=replace(settings.host, spec=replace(settings.host.spec, min_free_disk_gb=0))
    )
    roll_out(roomy, [runner], Request(apply=True, restart=False, remove=False, replace=False))
    yard.finish("r", job)


def test_a_folder_is_put_back_for_a_job_that_arrives_as_it_is_renamed(open_folder):
    file, looks = plant(open_folder, "app/f"), iter(["", "a job"])
    with pytest.raises(InUse):
        set_aside(Litter(Kind.WORK, open_folder, ("app",), Guard(lambda: next(looks))))
    assert file.exists()


def test_a_folder_swapped_for_a_link_leads_nowhere(open_folder):
    kept = plant(open_folder, "outside/app/f")
    (open_folder / "_work").symlink_to("outside")
    with pytest.raises(OSError, match="_work"):
        set_aside(Litter(Kind.WORK, open_folder / "_work", ("app",), Guard()))
    assert not trees.remove(open_folder / "_work", "app")
    assert kept.exists()


def test_a_tree_deeper_than_a_path_can_be_is_removed(open_folder):
    fd = os.open(open_folder, os.O_RDONLY)
    for _ in range(1100):
        os.mkdir("deep", dir_fd=fd)
        outer, fd = fd, os.open("deep", os.O_RDONLY, dir_fd=fd)
        os.close(outer)
    os.close(fd)
    assert trees.remove(open_folder, "deep")


def test_a_bind_mount_is_not_entered(open_folder):
    kept, point = plant(open_folder, "outside/f"), plant(open_folder, "state/host/work/a/b/1/m/f").parent
    if os.uname().sysname != "Linux" or subprocess.run(["mount", "--bind", kept.parent, point]).returncode:
        pytest.skip("needs the right to mount")
    try:
        assert [item.fate for item in clean_up(configured(open_folder), apply=True).items] == [Fate.IN_USE]
        assert not trees.remove(open_folder, "state")
    finally:
        subprocess.run(["umount", point], check=True)
    assert kept.exists()
