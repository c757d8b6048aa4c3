import subprocess
import sys
from dataclasses import fields

import pytest

from runyard.core.planner.draft import Draft
from runyard.core.rules import Mode
from runyard.replay.simulation.broken import Broken
from runyard.replay.simulation.run import FIRST_POOLED_SEED, Simulation, simulate
from runyard.sandbox.model import Quirks

QUICK_SEEDS = range(60)
SURVEYED_SEEDS = range(120)  # only set up, to see what seeds cover
POOLED_SEEDS = range(FIRST_POOLED_SEED, FIRST_POOLED_SEED + 30)


@pytest.fixture(scope="module")
def worlds():
    return [Simulation(seed).world for seed in SURVEYED_SEEDS]


@pytest.mark.parametrize("seed", QUICK_SEEDS)
def test_the_promises_hold_and_nothing_leaks(seed):
    assert simulate(seed).jobs > 0


def test_the_promises_hold_with_pools_through_reclaims_and_reruns():
    summaries = [simulate(seed) for seed in POOLED_SEEDS]
    assert {bool(each.hosts) for each in summaries} == {True, False}
    assert sum(each.reruns for each in summaries) > 5
    assert len({reason for each in summaries for reason in each.not_rerun}) >= 3


def test_every_quirk_of_the_sandbox_is_switched_on_by_some_seed(worlds):
    usual = Quirks()
    never = [
        field.name
        for field in fields(Quirks)
        if all(getattr(world.github.quirks, field.name) == getattr(usual, field.name) for world in worlds)
    ]
    assert never == ["clock_ahead_s"]  # it shows only in HTTP answers, of which there are none here


def test_the_seeds_cover_every_mode_and_kind_of_runner_on_one_to_eight_hosts(worlds):
    hosts = [host for world in worlds for host in world.hosts.values()]
    policies = [world.controller.policy for world in worlds]
    assert {len(world.hosts) for world in worlds} >= {1, 2, 3, 8}
    assert {host.hook.settings.mode for host in hosts} == set(Mode)
    assert len({(policy.tiers.mode, policy.autoscale.mode) for policy in policies}) == len(Mode) ** 2
    assert {runner.adopted for host in hosts for runner in host.standing.runners.values()} == {True, False}
    assert any(world.unmanaged for world in worlds)


def test_a_failure_names_the_command_that_repeats_its_seed_exactly(monkeypatch):
    summary = simulate(3)
    monkeypatch.setattr(Draft, "is_open", lambda *_: False)
    with pytest.raises(Broken) as caught:
        simulate(3)
    arguments = caught.value.__notes__[0].partition(": python ")[2].split()
    again = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert again.stdout == f"{summary}\n"
