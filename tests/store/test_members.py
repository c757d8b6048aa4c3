import pytest

from runyard.store.members import Members, Pass, Roll
from tests.store.conftest import sqlite_only


@pytest.fixture
def members(database):
    members = Members(database)
    members.invite("studio", "first-invite", expires_at=100)
    return members


def test_an_invite_is_traded_once_for_a_credential_that_outlasts_it(members):
    assert members.roll() == Roll(frozenset(), {"studio": 100})
    assert members.admit("studio", "first-invite", "mine", 99) is Pass.JOINED
    assert members.admit("studio", "first-invite", "mine", 10**9) is Pass.MEMBER
    assert members.admit("studio", "first-invite", "theirs", 99) is Pass.USED
    assert members.roll() == Roll(frozenset({"studio"}), {})


@sqlite_only
def test_a_wrong_or_late_invite_is_refused(members):
    assert members.admit("studio", "guess", "mine", 0) is Pass.UNKNOWN
    assert members.admit("studio", "first-invite", "", 0) is Pass.UNKNOWN
    assert members.admit("studio", "first-invite", "mine", 100) is Pass.EXPIRED


@sqlite_only
def test_an_invite_and_a_credential_are_good_for_one_host_alone(members):
    assert members.admit("laptop", "first-invite", "mine", 0) is Pass.UNKNOWN
    members.admit("studio", "first-invite", "mine", 0)
    assert members.admit("laptop", "first-invite", "mine", 0) is Pass.UNKNOWN


@pytest.mark.parametrize("joined", [False, True])
def test_a_revoked_host_is_told_so(members, joined):
    if joined:
        members.admit("studio", "first-invite", "mine", 0)
    members.revoke("studio")
    assert members.admit("studio", "first-invite", "mine", 0) is Pass.REVOKED
    assert members.roll() == Roll(frozenset(), {})


@sqlite_only
def test_a_new_invite_revokes_an_unused_one(members):
    members.invite("studio", "second-invite", 100)
    assert members.admit("studio", "first-invite", "mine", 0) is Pass.REVOKED


def test_a_crowd_is_recognised_each_by_its_own_credential(members):
    members.admit("studio", "first-invite", "key", now=1)
    claims = [("studio", "key"), ("studio", "wrong"), ("laptop", "key")]
    assert members.recognised(claims) == {("studio", "key")}


def test_a_credential_lasts_until_the_hosts_next_invite_is_used(members):
    members.admit("studio", "first-invite", "old", 0)
    members.invite("studio", "second-invite", 100)
    assert members.admit("studio", "first-invite", "old", 0) is Pass.MEMBER
    assert members.admit("studio", "second-invite", "new", 0) is Pass.JOINED
    assert members.admit("studio", "first-invite", "old", 0) is Pass.REVOKED


@sqlite_only
def test_no_secret_is_stored(members, tmp_path):
    members.admit("studio", "first-invite", "my-credential", 0)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"studio" in stored
    assert b"first-invite" not in stored
    assert b"my-credential" not in stored
