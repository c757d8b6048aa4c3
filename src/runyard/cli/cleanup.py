from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from runyard.cli.options import ConfigFile, Json
from runyard.cli.terminal import Document, Failure, counted, report, table


def cleanup(
    *,
    apply: Annotated[bool, Parameter(help="Remove them. Without it, only say what they are.")] = False,
    older_than: Annotated[
        float | None, Parameter(help="Days unused. Default: 7, or 0 when the disk is near its floor.")
    ] = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Free disk space on this host. A dry run until --apply."""
    from dataclasses import asdict

    from runyard.app.service.places import load_host_settings
    from runyard.app.upkeep.cleanup import Fate, clean_up
    from runyard.host.errors import HostError

    if older_than is not None and not 0 <= older_than < float("inf"):
        raise Failure("--older-than is a number of days, 0 or more", 2)
    try:
        outcome = clean_up(load_host_settings(config), apply, older_than)
    except HostError as error:
        raise Failure(str(error)) from None
    report(asdict(outcome), _lines, json)
    if failed := len(outcome.problems) + sum(item.fate is Fate.FAILED for item in outcome.items):
        raise Failure(f"{counted(failed, 'place')} could not be cleaned")


def _lines(document: Document) -> Iterator[str]:
    items, total = document["items"], _size(document["total_bytes"])
    recent = [item for item in items if item["fate"] == "recent"]
    yield from table([_row(item) for item in items if item["fate"] != "recent"], indent="")
    yield from (f"Not searched: {problem}" for problem in document["problems"])
    if document["short_of_disk"] and not document["older_than_days"]:
        yield "The disk is near its floor, so nothing counts as too recent."
    if recent:
        size = _size(sum(item["size_bytes"] for item in recent))
        yield f"Kept as recently used: {counted(len(recent), 'folder')}, {size}. See --older-than."
    if document["applied"]:
        yield f"Freed {total}."
    elif any(item["fate"] == "would-remove" for item in items):
        yield f"This was a dry run: nothing has changed. Add --apply to free {total}."
    else:
        yield "This was a dry run, and found nothing to remove."


def _row(item: Document) -> list[str]:
    notes = [f"{item['entries']:,} entries in it"] * (item["entries"] > 1) + [item["detail"]]
    remark = "; ".join(filter(None, notes))
    place = f"{item['path']} ({remark})" if remark else item["path"]
    return [item["fate"].replace("-", " "), _size(item["size_bytes"]).rjust(8), item["kind"], place]


def _size(size_bytes: int) -> str:
    unit, scale = ("GB", 1e9) if size_bytes >= 1e9 else ("MB", 1e6) if size_bytes >= 1e6 else ("kB", 1e3)
    return f"{size_bytes / scale:.1f} {unit}"
