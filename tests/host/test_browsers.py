import os
import subprocess
import time
from dataclasses import replace

import pytest

from runyard.core.hosts import Phase
from runyard.host import agent
from runyard.host.account import account_of
from runyard.host.browsers import Browsers
from runyard.host.layout import Layout
from runyard.host.probes import Probes
from tests.host.rig import SPEC, settings_for
from tests.support.waiting import until

CACHE = "$PLAYWRIGHT_BROWSERS_PATH"


@pytest.fixture
def home(rig):
    (rig.folder / "home").mkdir()
    return rig.folder / "home"


def test_a_cache_serves_one_job_at_a_time_and_is_kept_for_its_scope(rig, standin_dir, home):
    rig.start(standin_dir, env={"HOME": str(home)})
    rig.hold_job("r1", f"touch {CACHE}/mine")
    rig.run_job("beside", f"test ! -e {CACHE}/mine")
    rig.let_go("r1")
    rig.reaches("r1", Phase.EXITED)
    rig.run_job("after", f"test -e {CACHE}/mine")
    rig.run_job("org1", f"test ! -e {CACHE}/mine; touch {CACHE}/ours", scope="acme")
    rig.run_job("org2", f"test -e {CACHE}/ours", scope="acme")


def test_the_users_own_choice_of_cache_stands(rig, standin_dir, home):
    rig.start(standin_dir, env={"HOME": str(home), "PLAYWRIGHT_BROWSERS_PATH": "0"})
    rig.run_job("r1", f'test "{CACHE}" = 0')


def test_playwright_finds_a_browser_that_was_installed_beforehand(
    rig, standin_dir, home, playwright_test_dir
):
    core = playwright_test_dir / "playwright-core"
    where = f"node -p \"require('{core}').firefox.executablePath()\""
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    subprocess.run(f'at=$({where}); mkdir -p "${{at%/*}}"; touch "$at"', shell=True, env=env, check=True)
    rig.start(standin_dir, env=env)
    rig.run_job("r1", f'at=$({where}); test -e "$at"; case $at in {CACHE}/*) ;; *) false ;; esac')


def test_the_real_runners_job_gets_its_repositorys_cache_or_the_one_that_it_names(rig, real_runner_dir, home):
    def soon(condition):
        return f"for _ in $(seq 200); do {condition} && break; sleep 0.05; done; {condition}"

    rig.github.add_repo("acme/web")
    rig.start(real_runner_dir, env={"HOME": str(home)})
    lease = rig.state_dir / "host/browsers/acme/1"
    (lease / "playwright").mkdir(parents=True)
    (lease / "playwright/of-app").touch()
    (lease / "holder").symlink_to("acme/app")

    rig.run_job("r1", soon(f"test ! -e {CACHE}/of-app"), "acme/web", scope="acme")
    restore = "mkdir -p ~/.cache/ms-playwright/webkit-1 ~/Library/Caches/ms-playwright/webkit-1"
    rig.run_job("r2", f"{restore}; {soon(f'test -e {CACHE}/webkit-1')}", "acme/web", scope="acme")

    assert len(list(lease.glob("*/of-app"))) == 1
    rig.launch("r3", "acme")
    assert not (lease / "playwright").is_symlink()


def test_a_job_keeps_what_it_installed_when_a_later_step_names_the_usual_cache(tmp_path):
    account = account_of(os.geteuid())
    browsers = Browsers(Layout(tmp_path, account), account, {"HOME": str(tmp_path)})
    lease = browsers.lease("acme/app", ())
    browsers.watch(lease, tmp_path)
    link = lease / "playwright/.links/of-this-job"
    link.parent.mkdir()
    link.touch()
    os.utime(link, (0, time.time() + 1))
    (tmp_path / "Worker_1.log").write_text("path: ~/.cache/ms-playwright\n")
    browsers.steer(lease)
    assert link.exists()


def test_a_cache_is_reported_and_given_up_before_the_floor_is_reached(rig, standin_dir, home, monkeypatch):
    monkeypatch.setattr(agent, "PROBE_EVERY_S", 0.05)
    browser = rig.state_dir / "host/browsers/acme%2Fapp/1/playwright/webkit-1"
    browser.mkdir(parents=True)
    (browser / "program").write_bytes(os.urandom(3_000_000))
    rig.start(standin_dir, env={"HOME": str(home)})
    [cache] = until(lambda: rig.reports[-1].caches, "the sizes")
    assert (cache.name, cache.gb) == ("browsers of acme/app", 0.003)

    free_gb = Probes(rig.folder).read().usable_disk_gb
    floor = max(free_gb - 5, free_gb * 0.8)
    rig.agent.apply(settings_for(standin_dir, spec=replace(SPEC, min_free_disk_gb=floor)))
    until(lambda: not os.listdir(browser.parents[2]), "the cache to go")
