"""What followers ask of the leader, and its answers."""

import time

from sqlalchemy import select

from runyard.store.database import Database
from runyard.store.tables import questions

KEPT_S = 300.0  # for those whose asker has died


class Questions:
    """Writes raise `Unwritable`, and reads `StoreError`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._time = database.backend.time

    def ask(self, name: str, body: bytes, take_by: float) -> None:
        row = {"name": name, "body": body, "take_by": self._time(take_by), "taken": False}
        with self._database.writing_aside() as connection:
            connection.execute(questions.insert().values(row))

    def take(self) -> dict[str, bytes]:
        """By name. Each is taken once at most."""
        is_open = ~questions.c.taken & (questions.c.take_by > self._time(time.time()))
        taking = questions.update().where(is_open).values(taken=True)
        with self._database.writing_aside() as connection:
            rows = connection.execute(taking.returning(questions.c.name, questions.c.body))
            return {row.name: row.body for row in rows}

    def answer(self, name: str, answer: bytes) -> None:
        with self._database.writing_aside() as connection:
            connection.execute(questions.update().filter_by(name=name).values(answer=answer))
            connection.execute(
                questions.delete().where(questions.c.take_by < self._time(time.time() - KEPT_S))
            )

    def answer_to(self, name: str) -> bytes | None:
        with self._database.reading() as connection:
            answer: bytes | None = connection.scalar(select(questions.c.answer).filter_by(name=name))
        return answer

    def withdraw(self, name: str, if_taken: bool) -> bool:
        """False if it stays."""
        doomed = questions.delete().filter_by(name=name)
        with self._database.writing_aside() as connection:
            return bool(connection.execute(doomed if if_taken else doomed.where(~questions.c.taken)).rowcount)
