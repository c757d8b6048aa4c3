import re
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from runyard.core.journal import Changes, Intent, LeaseLost, MemoryJournal, Stage, Unwritable
from runyard.store.database import Database
from runyard.store.journal import SqlJournal
from tests.store.conftest import sqlite_only
from tests.support.postgres import shared_postgres

INTENT = Intent("r1", "studio", "acme/app", frozenset({"a", "b,c"}), frozenset(), Stage.REGISTERING, 1.25)


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def journal(request, tmp_path):
    """DynamoDB's takes the same tests, in tests/aws."""
    if request.param == "memory":
        yield MemoryJournal("abc123")
        return
    url = shared_postgres(request).new_store() if request.param == "postgresql" else None
    with closing(Database.open(tmp_path, url)) as database:
        yield SqlJournal(database)


def reload(journal):
    saved = journal.lead("a", 0, 10)
    return set(saved.intents), saved.timers


def test_a_new_journal_is_empty_and_keeps_its_fleet_id(journal):
    first, second = journal.lead("a", 0, 10), journal.lead("b", 15, 20)
    assert (first.intents, first.timers) == ((), {})
    assert re.fullmatch("[a-z0-9]{6}", first.fleet_id)
    assert second.fleet_id == first.fleet_id
    assert second.epoch > first.epoch


def test_the_lease_is_refused_to_another_until_it_expires(journal):
    epoch = journal.lead("a", 0, 10).epoch
    assert journal.lead("b", 5, 19) is None
    journal.renew(epoch, 20)
    assert journal.lead("b", 15, 29) is None
    assert journal.lead("b", 25, 30).epoch > epoch


@pytest.mark.parametrize(("successor", "now"), [("a", 1), ("b", 15)])
def test_an_old_epoch_can_do_nothing(journal, successor, now):
    epoch = journal.lead("a", 0, 10).epoch
    journal.lead(successor, now, 20)
    with pytest.raises(LeaseLost):
        journal.write(epoch, Changes({"r1": INTENT}, {"t": 1}))
    with pytest.raises(LeaseLost):
        journal.write(epoch, Changes())
    with pytest.raises(LeaseLost):
        journal.renew(epoch, 99)
    saved = journal.lead("c", 25, 30)
    assert (saved.intents, saved.timers) == ((), {})


def test_a_write_adds_replaces_and_deletes(journal):
    epoch = journal.lead("a", 0, 10).epoch
    kept, launched = replace(INTENT, name="r3"), replace(INTENT, stage=Stage.LAUNCHED, github_id=2**62)
    journal.write(
        epoch, Changes({"r1": INTENT, "r2": replace(INTENT, name="r2"), "r3": kept}, {"t": 1, "u": 2})
    )
    journal.write(epoch, Changes({"r1": launched, "r2": None, "never": None}, {"t": 0.0, "u": None}))
    assert reload(journal) == ({launched, kept}, {"t": 0.0})


def test_odd_text_comes_back_unchanged(journal):
    texts = ["\0", "\ud800", "\udc00", "?", "\\x00", "é😀", "';--", ""]
    intent, timers = replace(INTENT, labels=frozenset(texts)), dict.fromkeys(texts, 1.0)
    journal.write(journal.lead("a", 0, 10).epoch, Changes({"r1": intent}, timers))
    assert reload(journal) == ({intent}, timers)


@sqlite_only
def test_a_full_disk_writes_nothing_and_the_same_write_works_later(database, full_disk):
    journal = SqlJournal(database)
    changes = Changes({"r1": INTENT}, {f"timer {n}": 1.0 for n in range(1000)})
    epoch = journal.lead("a", 0, 10).epoch
    with full_disk(), pytest.raises(Unwritable, match="full"):
        journal.write(epoch, changes)
    assert reload(journal) == (set(), {})
    journal.write(epoch + 1, changes)
    assert reload(journal) == ({INTENT}, changes.timers)


def test_a_write_that_returned_survives_a_kill(tmp_path):
    script = """
import os, pathlib, signal, sys
from runyard.core.journal import Changes
from runyard.store.database import Database
from runyard.store.journal import SqlJournal
journal = SqlJournal(Database.open(pathlib.Path(sys.argv[1])))
journal.write(journal.lead("a", 0, 10).epoch, Changes(timers={"t": 5}))
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    with closing(Database.open(tmp_path)) as database:
        saved = SqlJournal(database).lead("a", 1, 10)
    assert (saved.epoch, saved.timers) == (2, {"t": 5})
