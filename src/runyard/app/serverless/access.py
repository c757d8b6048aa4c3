"""A fleet whose controller is the Lambda, with a copy of its history in the store in state_dir."""

import fcntl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import replace

from runyard.app import state_dir
from runyard.app.alerts.book import SqlAlertBook
from runyard.app.errors import CannotStart
from runyard.app.serverless import published
from runyard.app.serverless.view import StackView, explained, lambda_account
from runyard.aws.account import Account, AwsError
from runyard.config.settings import Settings
from runyard.core.history import Entry
from runyard.core.journal import Unwritable
from runyard.insight.alerts.life import Stage
from runyard.store.database import FILE_NAME, Database, StoreError
from runyard.store.history import History
from runyard.threads import aside

ENTRIES_AT_ONCE = 5000


class StackAccess(StackView):
    def __init__(self, settings: Settings, account: Account, database: Database) -> None:
        super().__init__(settings, account)
        self.database = database
        self.history = History(database)
        self.api_token = state_dir.api_token(settings.state_dir)

    async def catch_up(self) -> None:
        """Raises `AwsError`."""
        with _explained():
            await aside(self._copy_history)

    def _copy_history(self) -> None:
        """The bookmark is also the lock, since several commands may run at once."""
        file = self.settings.state_dir / _bookmark(self.account)
        with file.open("a+") as bookmark:
            fcntl.flock(bookmark, fcntl.LOCK_EX)
            for name, entries in _gathered(published.history_after(self._table, file.read_text())):
                self.history.append(entries)
                file.write_text(name)
            self._copy_alerts()
            while self.history.prune(time.time(), self.settings.keep_history_days):
                pass

    def _copy_alerts(self) -> None:
        book = SqlAlertBook(self.database)
        theirs, current = published.read_alerts(self._table), book.current()
        ours, ids = {*current, *book.closed(len(theirs))}, {alert.id for alert in theirs}
        gone = [replace(alert, stage=Stage.DROPPED) for alert in current if alert.id not in ids]
        if changed := [*gone, *(alert for alert in theirs if alert not in ours)]:
            book.save(changed)


@asynccontextmanager
async def open_stack(settings: Settings) -> AsyncIterator[StackAccess]:
    """Raises `AwsError`."""
    with ExitStack() as stack:
        yield await aside(_open, settings, stack)


def _open(settings: Settings, stack: ExitStack) -> StackAccess:
    account, folder = lambda_account(settings), settings.state_dir
    with _explained():
        state_dir.make(folder)
        with state_dir.writing_in(folder):
            if not (folder / FILE_NAME).exists():
                (folder / _bookmark(account)).unlink(missing_ok=True)
        return StackAccess(settings, account, stack.enter_context(closing(Database.open(folder))))


def _bookmark(account: Account) -> str:
    return f"history-of-{account.names.stack}-{account.region}"


def _gathered(batches: Iterator[tuple[str, list[Entry]]]) -> Iterator[tuple[str, list[Entry]]]:
    """The Lambda writes a few entries at a time, and each write here waits for the disk."""
    name, gathered = "", []
    for name, entries in batches:
        gathered += entries
        if len(gathered) >= ENTRIES_AT_ONCE:
            yield name, gathered
            gathered = []
    if gathered:
        yield name, gathered


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with explained():
            yield
    except (CannotStart, StoreError, Unwritable, OSError) as error:
        raise AwsError(str(error)) from error
