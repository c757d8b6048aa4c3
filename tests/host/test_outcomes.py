import json
import os

import pytest
from pydantic_core import to_json

from runyard.core.outcomes import SpecStatus
from runyard.host.hook.completion import FILENAME, ROTATED
from runyard.host.outcomes.files import CHUNK_BYTES
from runyard.host.outcomes.outbox import EMPTY_FROM_BYTES, Outbox, sources_in


def line(title, **more):
    """With the fields that an older system writes."""
    fields = {"ts": 1_700_000_000_000, "repo": "Acme/App", "head_sha": "abc", "run_id": "7", "job_id": "e2e"}
    fields |= {"browser": "webkit", "project": "webkit", "file": "a.spec.ts", "title": str(title)}
    return (
        json.dumps(fields | {"attempts": 1, "status": "passed", "flaky": False, "duration_ms": 5} | more)
        + "\n"
    )


class Rig:
    """`stored` stands for the store, which keeps each id once."""

    def __init__(self, folder, runner=""):
        self.file, self.stored, self.sent, self.largest = folder / FILENAME, {}, 0, 0
        self._sources = list(sources_in(folder, os.geteuid(), runner))
        self.restart()

    def restart(self):
        self._outbox = Outbox(self.file.with_name("cursors"))

    def append(self, *texts):
        with self.file.open("a") as file:
            file.write("".join(texts))

    def collect(self, stored=()):
        return self._outbox.collect(self._sources, stored)

    def store(self, batch):
        outcomes = [(leg, each) for leg, some in batch.legs for each in some]
        self.stored |= {each.id: (leg, each) for leg, each in outcomes}
        self.sent, self.largest = self.sent + len(outcomes), max(self.largest, len(to_json(batch)))

    def titles(self):
        batches = self.collect()
        while batches:
            self.store(batches[0])
            batches = self.collect({batches[0].id})
        return [each.title for _, each in self.stored.values()]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_a_half_written_line_waits_for_its_end_and_a_torn_one_costs_no_other(rig):
    rig.append(line("a"), line("b")[:50])
    assert rig.titles() == ["a"]
    rig.append(line("b")[50:], line("torn")[:50], line("c"), line("d").strip())
    assert rig.titles() == list("abcd")
    rig.append("\n", line("e"))
    assert (rig.titles(), rig.sent) == (list("abcde"), 5)


def test_a_restart_neither_loses_nor_repeats(rig):
    rig.append(line("a"))
    [unheard] = rig.collect()
    assert rig.collect({"another"}) == (unheard,)
    rig.store(unheard)
    rig.append(line("b"))
    rig.restart()
    assert rig.titles() == list("ab")
    rig.restart()
    assert rig.collect() == ()


def test_truncation_and_rotation_neither_lose_nor_repeat(rig):
    rig.append(line("a"), line("b"))
    rig.titles()
    rig.file.write_text(line("c") + line("b") + line("d"))
    assert rig.titles() == list("abcd")
    rig.append(line("e"))
    rig.file.rename(rig.file.with_name(ROTATED))
    rig.append(line("f"))
    assert rig.titles() == list("abcdef")


@pytest.mark.parametrize(("runner", "emptied"), [("", True), ("adopted", False)])
def test_batches_are_small_and_only_our_own_file_is_emptied(tmp_path, runner, emptied):
    rig, count = Rig(tmp_path, runner), EMPTY_FROM_BYTES // 5000
    rig.append(*(line(f"{number}{'🎭' * 600}") for number in range(count)))
    assert len(rig.titles()) == count
    assert rig.largest < 120_000
    assert (rig.file.stat().st_size == 0) == emptied
    rig.append(line("next"))
    assert (rig.titles()[-1], rig.sent) == ("next", count + 1)


def test_an_older_systems_lines_are_read_and_bad_ones_skipped(tmp_path):
    rig = Rig(tmp_path, "mac-app")
    bad = [
        line("x", ts=1e13),
        line("x", run_id=2**63),
        line("x", status="?"),
        "[]\n",
        "x" * CHUNK_BYTES + "x\n",
    ]
    retried = line("a\x1b", status="expected", flaky=True, head_sha=None)
    rig.append("\ufeff", retried.replace("\n", "\r\n"), *bad, line("b", status="timedOut"))
    assert rig.titles() == ["a?", "b"]
    assert [(leg.repo, leg.runner, each.status) for leg, each in rig.stored.values()] == [
        ("acme/app", "mac-app", SpecStatus.FLAKY),
        ("acme/app", "mac-app", SpecStatus.FAILED),
    ]


@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_nothing_is_read_through_a_link_or_a_pipe(rig, tmp_path, plant):
    (tmp_path / "other").write_text(line("other"))
    plant(tmp_path / "other", rig.file)
    assert rig.titles() == []
