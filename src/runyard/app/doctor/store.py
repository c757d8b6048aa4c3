"""A store in PostgreSQL, which is the one that can be out of reach."""

from collections.abc import Iterator
from contextlib import suppress

from runyard.app.doctor.findings import Finding, Level
from runyard.app.doctor.visit import Visit


def store(visit: Visit) -> Iterator[Finding]:
    from runyard.store.database import Database, NoStore, StoreError

    try:
        if not visit.state:  # else the controller has just used it, with rights that this shell may lack
            with suppress(NoStore):  # the first controller fills it
                Database.existing(visit.settings.state_dir, visit.settings.store_url).close()
    except StoreError as error:
        says, _, fix = str(error).rpartition(". ")
        yield Finding(Level.FAULT, "store-unusable", says or fix, fix if says else "Check store.url")
    else:
        yield Finding(Level.OK, "store", "PostgreSQL answers")
