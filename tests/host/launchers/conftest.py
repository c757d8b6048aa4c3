import pytest

from runyard.host.containers import survey


@pytest.fixture(autouse=True)
def brisk_survey(monkeypatch):
    """Each step of a scenario waits for the next listing."""
    for pace in ("WHILE_STARTING_EVERY_S", "WHILE_RUNNING_EVERY_S", "WHILE_EMPTY_EVERY_S"):
        monkeypatch.setattr(survey, pace, 0.3)
