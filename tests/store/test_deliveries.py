import time

from sqlalchemy import select

from runyard.store import deliveries
from runyard.store.deliveries import Deliveries
from runyard.store.questions import Questions
from runyard.store.tables import deliveries as table


def test_each_leader_takes_once_what_it_has_not_had_until_too_many_have(database):
    stored = Deliveries(database)
    stored.add([(b"by a follower", 0), (b"by the leader", 1)])
    assert [stored.take(1), stored.take(1)] == [[b"by a follower"], []]
    assert stored.take(2) == stored.take(3) == [b"by a follower", b"by the leader"]
    assert stored.take(4) == [b"by the leader"]


def test_the_stale_are_pruned_and_so_is_a_surplus_that_a_leader_has_had(database, monkeypatch):
    def left():
        stored.prune()
        with database.reading() as connection:
            return set(connection.scalars(select(table.c.body)))

    stored = Deliveries(database)
    stored.add([(b"had", 1), (b"untaken", 0), (b"newest", 1)])
    monkeypatch.setattr(deliveries, "MOST_KEPT", 1)
    assert left() == {b"untaken", b"newest"}
    monkeypatch.setattr(deliveries, "KEPT_S", -60)
    assert (stored.take(2), left()) == ([], set())


def test_after_a_time_with_no_leader_the_old_ones_are_not_replayed(database, monkeypatch):
    stored = Deliveries(database)
    stored.add([(b"queued", 1)])
    stored.drop_if_interrupted(2)
    assert stored.take(2) == [b"queued"]
    monkeypatch.setattr(deliveries, "DEAF_AFTER_S", -60)
    stored.drop_if_interrupted(3)
    assert (stored.take(3), stored.prune()) == ([], False)


def test_any_bytes_in_a_batch_come_back_unchanged(database):
    bodies = [bytes(range(256)), b"\\.\n", b"\\N", b""]
    Deliveries(database).add([(body, 0) for body in bodies])
    assert Deliveries(database).take(1) == bodies


def test_a_question_is_taken_once_and_never_after_its_time_or_its_withdrawal(database):
    questions = Questions(database)
    for name, in_s in (("late", -60), ("withdrawn", 60), ("open", 60)):
        questions.ask(name, b"?", time.time() + in_s)
    assert questions.withdraw("withdrawn", if_taken=False)
    assert [questions.take(), questions.take()] == [{"open": b"?"}, {}]
    assert not questions.withdraw("open", if_taken=False)
    questions.answer("open", b"!")
    assert questions.answer_to("open") == b"!"
