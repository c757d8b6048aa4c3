"""Test outcomes on their way from another machine."""

import math
from dataclasses import replace

import pytest

from runyard.app.serverless.published import TableHistory, history_after
from runyard.core.commands import SleepPool
from runyard.core.history import OutcomesRecord
from runyard.core.hosts import HostReport
from runyard.core.outcomes import Leg, OutcomeBatch, SpecOutcome, SpecStatus
from runyard.replay.host import Host
from runyard.wire.messages import Unreadable, decode, encode
from runyard.wire.soundness import check_report
from tests.support.fleet import Scene, host, pool

LEG = Leg("acme/app", "abc", 7, 1, 100, "e2e", "ry-1", "webkit", 3)
OUTCOME = SpecOutcome("a", 101, "webkit", "a.spec.ts", "pays", 2, SpecStatus.FLAKY, 40)
BATCH = OutcomeBatch("b", ((LEG, (OUTCOME,)),))


class Items(dict):
    def put(self, _partition, name, body, _expires_at):
        self[name] = body

    def items(self, _partition, _after):
        return super().items()


def test_a_batch_crosses_the_link_unless_it_is_impossible():
    report = HostReport(host(), (1, 1), outcomes=(BATCH,))
    assert decode(encode(report)) == report
    check_report(report)
    with pytest.raises(Unreadable):
        check_report(
            replace(report, outcomes=(OutcomeBatch("b", ((LEG, (replace(OUTCOME, at=math.nan),)),)),))
        )


def test_the_lambda_publishes_a_batch():
    table, record = Items(), OutcomesRecord("i-1", BATCH)
    TableHistory(table, 1).append([record])
    assert [entries for _, entries in history_after(table, "")] == [[record]]


def test_an_instance_is_given_a_while_to_send_its_last_outcomes(monkeypatch):
    plain = Host._report
    monkeypatch.setattr(Host, "_report", lambda self: replace(plain(self), outcomes=(BATCH,)))
    scene = Scene(pools=[pool()])
    scene.finish(scene.push(), within_s=1200)
    scene.command(SleepPool("ec2"))
    scene.run_for(60)
    assert scene.fleet.instances
    scene.until(lambda: not scene.fleet.instances, 120)
    assert sum(isinstance(each, OutcomesRecord) for each in scene.history) == 1
