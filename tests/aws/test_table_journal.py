import pytest

from runyard.aws.account import Account
from runyard.aws.journal import TableJournal
from runyard.core.journal import Changes, Unwritable
from tests.store.test_journal import (  # noqa: F401
    reload,
    test_a_new_journal_is_empty_and_keeps_its_fleet_id,
    test_a_write_adds_replaces_and_deletes,
    test_an_old_epoch_can_do_nothing,
    test_odd_text_comes_back_unchanged,
    test_the_lease_is_refused_to_another_until_it_expires,
)


@pytest.fixture
def journal(aws):
    from tests.support.controller_aws import table_only

    return TableJournal(table_only())


def test_a_write_may_be_larger_than_a_transaction(journal):
    timers = {f"timer {number}": number + 0.5 for number in range(101)}
    journal.write(journal.lead("a", 0, 10).epoch, Changes(timers=timers))
    assert reload(journal) == (set(), timers)


def test_a_missing_table_is_unwritable(aws):
    with pytest.raises(Unwritable):
        TableJournal(Account("absent", None)).lead("a", 0, 10)
