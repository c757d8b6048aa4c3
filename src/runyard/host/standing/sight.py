"""One folder's processes and logs, as an activity."""

from pathlib import Path

from runyard.core.standing import Activity
from runyard.host.standing.census import RECENT, Census, Presence
from runyard.host.standing.diary import Diary


class Sight:
    def __init__(self, folder: Path, uid: int) -> None:
        self.presence = Presence()
        self.diary: Diary | None = None
        self._folder = folder
        self._uid = uid

    def look(self, census: Census) -> Activity:
        """STOPPED when it has neither a listener nor a Worker."""
        return self._see(census.presence(str(self._folder), self._uid))

    def look_afresh(self) -> Activity:
        return self._see(RECENT.presence(str(self._folder), self._uid))

    def _see(self, presence: Presence) -> Activity:
        self.presence = presence
        known = not presence.hidden
        try:
            self._read_diary()
        except OSError:
            known = False
        if presence.worker or (self.diary and self.diary.has_job):
            return Activity.BUSY
        if not known:
            return Activity.UNKNOWN
        if not self.diary:
            return Activity.STOPPED
        return Activity.IDLE if self.diary.listens else Activity.STARTING

    def _read_diary(self) -> None:
        listener = self.presence.listener
        if self.diary and self.diary.listener != listener:
            self.diary = None
        if listener:
            self.diary = self.diary or Diary(self._folder, listener)
            self.diary.read(has_worker=self.presence.worker is not None)
