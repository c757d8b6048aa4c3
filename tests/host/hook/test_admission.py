import os
import signal
from fnmatch import fnmatchcase

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runyard.config.load import load_settings
from runyard.core.reasons import Reason
from runyard.core.standing import Verdict
from runyard.host.hook import disk, programs
from runyard.host.hook.rules import Rules
from runyard.host.identity import identify
from tests.support.waiting import until

NO_DISK_IS_THIS_BIG = 1_000_000
FLOORS = [{"min_free_disk_gb": NO_DISK_IS_THIS_BIG}, {"more": f"min_plain_free_gb = {NO_DISK_IS_THIS_BIG}"}]
IOS_LANE = 'lanes.sim = { slots = 1, runner_names = ["*-iOS"], repos = ["acme/phone"], labels = ["ios"] }'
CANCEL_LINE = "[2026-01-31 12:00:00Z INFO Worker] Cancellation/Shutdown message received.\n"


def test_admission_is_off_by_default_and_off_starts_no_python(host):
    host.write_config()
    host.config.write_text(host.config.read_text().replace('mode = "enforce"\n', ""))
    host.site.publish(load_settings(host.config).host, host.config)
    traced = host.job("a", HOOK_SHELL="bash -ex").started()
    assert " -I " not in traced.log
    assert (host.entries(), host.decisions()) == ([], [])
    host.configure(mode="observe")
    assert " -I " in host.job("b", HOOK_SHELL="bash -ex").started().log


@pytest.mark.parametrize("shell", ["bash -e", "bash -e -o pipefail", "sh -e"])
def test_a_job_with_a_free_slot_takes_it_in_its_workers_name(host, shell):
    host.configure()
    job = host.job("a", HOOK_SHELL=shell).started()
    (entry,), (decision,) = host.ledger.entries(), host.site.admissions()
    assert (entry.name, entry.admitted) == (f"standing:{job.folder}", True)
    assert entry.owners == (identify(job.worker.pid),)
    assert (decision.verdict, decision.runner, decision.repo) == (Verdict.ADMITTED, "a", "acme/app")
    assert (decision.run_id, decision.job, decision.held_s) == (7, "build", 0)


def test_observe_records_what_enforce_would_have_done_and_holds_nothing(host):
    host.configure(mode="observe")
    for name in "ab":
        host.job(name).started()
    assert host.decisions() == [
        ("a", Verdict.ADMITTED, None),
        ("b", Verdict.WOULD_HOLD, Reason.HOST_SATURATION),
    ]
    assert host.entries() == [("a", True), ("b", True)]


def test_held_jobs_start_in_arrival_order_and_their_workers_do_not_block_each_other(host):
    host.configure()
    jobs = [host.job("a").started(), *(host.job(name).held() for name in "dcb")]
    for index, job in enumerate(jobs):
        job.started()
        assert [each.exit_code for each in jobs[index + 1 :]] == [None] * (3 - index)
        job.end()
    assert [each.runner for each in host.site.admissions()] == list("adcb")
    assert all(each.held_s > 0 for each in host.site.admissions()[1:])


def test_jobs_that_start_at_once_cannot_both_take_the_last_slot(host):
    host.configure(slots=2)
    folders = [host.runner(f"r{number}") for number in range(10)]
    jobs = [host.job(folder.name) for folder in folders]
    until(lambda: all(job.log for job in jobs), "every hook to decide")
    assert [job.exit_code for job in jobs].count(0) == 2


def test_the_slot_outlasts_the_completed_hook_and_ends_with_the_worker(host):
    host.configure()
    first, second = host.job("a").started(), host.job("b").held()
    host.job("a", stage="completed").started()
    assert host.entries() == [("a", True), ("b", False)]
    first.worker.kill()
    second.started()


def test_a_single_use_runner_shares_the_slots_and_its_release_admits_a_held_job(host):
    host.configure()
    agent = (identify(os.getpid()),)
    assert host.ledger.claim("single", frozenset(), agent) is None
    job = host.job("a").held()
    host.ledger.release("single", agent)
    assert host.ledger.claim("next-single", frozenset(), agent) == "host"
    job.started()


@pytest.mark.parametrize(
    ("name", "repo"), [("app-ios", "acme/app"), ("plain", "Acme/Phone"), ("labelled", "acme/app")]
)
def test_a_job_held_by_its_lane_blocks_nobody_behind_it(host, name, repo):
    host.configure({str(host.root / "labelled"): frozenset({"sim"})}, slots=2, more=IOS_LANE)
    first = host.job("first-ios").started()
    second = host.job(name, GITHUB_REPOSITORY=repo).held("lane-full")
    host.job("other").started()
    first.end()
    second.started()


def test_a_job_in_a_lane_needs_a_slot_of_the_host_too(host):
    host.configure(more=IOS_LANE)
    host.job("a").started()
    host.job("app-ios").held("host-saturation")


@settings(max_examples=300)
@given(st.text("ab-", max_size=5), st.text("ab*?", max_size=5))
def test_runner_names_match_as_globs_do(name, pattern):
    rules = Rules("enforce", 1, {}, 0, 0, {}, {"lane": [pattern]}, {}, "")
    assert bool(rules.lanes_for("", name.upper(), "")) == fnmatchcase(name, pattern)


@pytest.mark.parametrize("floor", FLOORS)
def test_either_disk_floor_holds_jobs_and_lowering_it_admits_them_in_order(host, floor):
    host.configure(**floor)
    first, second, third = (host.job(name).held("disk-low") for name in "abc")
    host.configure()
    first.started()
    second.held("host-saturation")
    first.end()
    second.started()
    assert third.exit_code is None


def test_what_macos_can_purge_counts_for_the_usable_floor_and_not_the_plain_one(tmp_path, monkeypatch):
    monkeypatch.setattr(disk.sys, "platform", "darwin")
    monkeypatch.setattr(disk, "output", lambda *_: f"{2 * NO_DISK_IS_THIS_BIG}000000000\n")
    volume = disk.Disk(str(tmp_path), 60)
    assert not volume.shortage(NO_DISK_IS_THIS_BIG, 0)
    assert volume.shortage(3 * NO_DISK_IS_THIS_BIG, 0)
    assert volume.shortage(0, NO_DISK_IS_THIS_BIG)


def test_jobs_held_for_disk_hold_no_slot_so_they_do_not_count_as_busy(host):
    host.configure(slots=2, **FLOORS[0])
    host.job("a").held("disk-low")
    host.job("b").held("disk-low")
    assert host.entries() == [("a", False), ("b", False)]


@pytest.mark.parametrize(("floor", "reason"), [({}, Reason.HOST_SATURATION), (FLOORS[0], Reason.DISK_LOW)])
def test_after_the_longest_wait_a_job_starts_anyway_and_is_counted(host, floor, reason):
    host.configure()
    host.job("a").started()
    host.configure(max_wait_s=1, **floor)
    assert f"[{reason}]" in host.job("b").started().log
    assert host.decisions()[1] == ("b", Verdict.FAILED_OPEN, reason)
    assert host.site.admissions()[1].held_s >= 1
    assert host.entries() == [("a", True), ("b", True)]


@pytest.mark.parametrize("change", [{"slots": 2}, {"mode": "observe"}, {"mode": "off"}, {"max_wait_s": 1}])
def test_new_settings_reach_a_job_that_is_already_held(host, change):
    host.configure()
    host.job("a").started()
    held = host.job("b").held()
    host.configure(**change)
    held.started()


def test_an_upgrade_reaches_a_held_job_which_keeps_its_place(host, monkeypatch):
    host.configure()
    first, second, third = host.job("a").started(), host.job("b").held(), host.job("c").held()
    source = programs.source
    monkeypatch.setattr(programs, "source", lambda name: source(name).replace(b"held for", b"upgraded for"))
    host.configure()
    until(lambda: "upgraded" in second.log and "upgraded" in third.log, "the new programs to take over")
    first.end()
    second.started()
    assert host.entries() == [("b", True), ("c", False)]


def test_a_held_job_whose_settings_are_lost_starts_and_is_counted(host):
    host.configure()
    host.job("a").started()
    held = host.job("b").held()
    (host.hook_dir / "settings").unlink()
    held.started()
    assert host.entries() == [("a", True), ("b", True)]
    assert host.decisions()[1] == ("b", Verdict.FAILED_OPEN, None)


def test_a_held_job_stops_waiting_once_its_own_worker_logs_a_cancellation(host):
    host.configure()
    first = host.job("a").started()
    logs = host.runner("b") / "_diag"
    logs.mkdir()
    (logs / "Worker_20260131-110000-utc.log").write_text(CANCEL_LINE)
    log = logs / "Worker_20260131-120000-utc.log"
    log.write_text(f'  "title": "{CANCEL_LINE}')
    cancelled, behind = host.job("b").held(), host.job("c").held()
    log.write_text(log.read_text() + CANCEL_LINE)
    cancelled.started()
    assert host.decisions()[1] == ("b", Verdict.CANCELLED, Reason.HOST_SATURATION)
    first.end()
    behind.started()


def test_a_held_job_whose_worker_dies_leaves_the_queue_and_its_hook_ends(host):
    host.configure()
    first, killed, behind = host.job("a").started(), host.job("b").held(), host.job("c").held()
    killed.worker.kill()
    until(lambda: ("b", Verdict.CANCELLED, Reason.HOST_SATURATION) in host.decisions(), "the hook to give up")
    first.end()
    behind.started()


def test_a_job_whose_hook_is_killed_starts_and_is_counted(host):
    host.configure()
    host.job("a").started()
    job = host.job("b").held()
    psutil.Process(job.worker.pid).children(recursive=True)[-1].send_signal(signal.SIGKILL)
    job.started()
    assert host.entries() == [("a", True), ("b", True)]
    assert ("b", Verdict.FAILED_OPEN, None) in host.decisions()


def test_with_no_agent_an_edit_to_the_config_counts_from_the_next_job(host):
    host.configure({str(host.root / "b"): frozenset({"sim"})}, mode="off", more=IOS_LANE)
    host.write_config(slots=2, more=IOS_LANE)
    host.job("a-ios").started()
    host.job("b").held("lane-full")


def test_settings_that_were_loaded_before_an_edit_are_not_taken_for_fresh(host):
    host.write_config(mode="off")
    loaded = load_settings(host.config).host
    host.site.publish(loaded, host.config)
    host.write_config(mode="observe")
    os.utime(host.config, (1e9, 1e9))
    host.site.publish(loaded, host.config)
    host.job("a").started()
    assert host.entries() == [("a", True)]
