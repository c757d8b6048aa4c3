import json
import time
from collections.abc import Iterator, Sequence

from runyard.cli.terminal import Document, counted, table

TARGET_P95_S = 60.0
BAR_WIDTH = 40
MOST_UNFIT_SHOWN = 5

# A label, the key, and how to write it. The last few are shown only where they are not zero.
_ROWS = (
    ("Jobs", "jobs", "{:,}"),
    ("Wait, mean", "wait_mean_s", "{:,.1f} s"),
    ("Wait, median", "wait_p50_s", "{:,.1f} s"),
    ("Wait, p95", "wait_p95_s", "{:,.1f} s"),
    ("Wait, longest", "wait_max_s", "{:,.1f} s"),
    ("Started within 60 s", "within_60s", "{:.1%}"),
    ("Peak queue", "peak_queue", "{:,}"),
    ("Held in the hook", "held_minutes", "{:,.1f} min"),
    ("Runner hours", "runner_hours", "{:,.1f}"),
    ("Counted API calls", "api_calls", "{:,}"),
)
_RARE_ROWS = (
    ("Timed out after a hold", "hold_timeouts", "{:,}"),
    ("Given up after 24 h", "queue_timeouts", "{:,}"),
    ("Delayed by a removal", "races_lost", "{:,}"),
    ("Drains", "drains", "{:,}"),
    ("Instances launched", "launches", "{:,}"),
    ("Peak instances", "peak_instances", "{:,}"),
    ("Instance hours", "instance_hours", "{:,.1f}"),
    ("Cost", "cost", "{:,.2f}"),
)
_LEFT_OUT = {"never_started": "never started", "unfinished": "unfinished", "no_host_fits": "no host fits"}


def replay_lines(document: Document) -> Iterator[str]:
    sides = [document, document["proposed"]] if "proposed" in document else [document]
    first, last = (
        time.strftime("%Y-%m-%d", time.gmtime(document[f"{end}_queued_at"])) for end in ("first", "last")
    )
    yield f"Jobs queued from {first} to {last}, UTC. A wait runs to the first step."
    yield ""
    yield from table(list(_rows(sides, document.get("delta"))))
    yield ""
    yield from table(list(_bars(sides)))
    if remarks := list(_remarks(document, sides[-1])):
        yield from ("", *remarks)
    if advice := document.get("advice"):
        yield from ("", *_advice(advice, sides[-1]))
    elif len(sides) == 1 and (document["wait_p95_s"] or 0) > TARGET_P95_S:
        key = "pools.NAME.max" if document["launches"] else "host.slots"
        yield from ("", f"To see what would shorten the waits, add --advise, or try --set {key}=N.")


def unfit_advice(unfit: Sequence[tuple[Sequence[str], int]], slots: dict[str, int]) -> Iterator[str]:
    for labels, jobs in unfit[:MOST_UNFIT_SHOWN]:
        yield f"  {counted(jobs, 'job')} asking for {', '.join(labels)[:200]}"
    if any(slots.values()):
        yield "Add their labels to host.labels, a pool or a [replay.hosts.NAME], or pass --ignore-labels."
    else:
        yield "No host has a slot. Set host.slots, or describe one in [replay.hosts.NAME]."


def _rows(sides: list[Document], delta: Document | None) -> Iterator[list[str]]:
    def row(label: str, form: str, key: str, inner: str = "") -> list[str]:
        values = [side[key].get(inner, 0) if inner else side[key] for side in (*sides, delta) if side]
        cells = ["-" if value is None else form.format(value) for value in values]
        if delta:
            cells[-1] = (
                form.replace(":", ":+").format(values[-1]) if values[-1] and cells[0] != cells[1] else ""
            )
        return [label, *cells]

    if delta:
        yield ["", "Current", "Proposed", "Change"]
    for label, key, form in (*_ROWS, *(each for each in _RARE_ROWS if any(side[each[1]] for side in sides))):
        yield row(label, form, key)
    for host in (delta or sides[0])["host_share"]:
        if any(host in side["host_slots"] for side in sides):
            yield row(f"{host}: slots", "{:,}", "host_slots", host)
        yield row(f"{host}: job time", "{:.1%}", "host_share", host)
    for cause, words in _LEFT_OUT.items():
        if any(side["left_out"][cause] for side in sides):
            yield row(f"Left out: {words}", "{:,}", "left_out", cause)


def _bars(sides: list[Document]) -> Iterator[list[str]]:
    lower = "up"
    for bands in zip(*(side["wait_bands"] for side in sides), strict=True):
        label = f"Waited over {lower}"
        if up_to_s := bands[0]["up_to_s"]:
            upper = f"{up_to_s} s" if up_to_s < 60 else f"{up_to_s // 60} min"
            label, lower = f"Waited {lower} to {upper}", upper
        for band, name, mark in zip(bands, ("current", "proposed"), "#=", strict=False):
            bar = mark * round(band["share"] * BAR_WIDTH) or "." * bool(band["share"])
            yield [label, *[name] * (len(sides) > 1), f"{band['share']:6.1%} {bar}"]
            label = ""


def _remarks(document: Document, last: Document) -> Iterator[str]:
    for cause, rows in document["unusable_rows"].items():
        yield f"Unusable: {counted(rows['count'], 'row')}, the first being row {rows['first_row']} [{cause}]"
    if unfit := last["unfit_labels"]:
        yield f"No host fits {counted(last['left_out']['no_host_fits'], 'job')}:"
        yield from unfit_advice([(each["labels"], each["jobs"]) for each in unfit], last["host_slots"])
    yield from (note["says"] for note in document["notes"])


def _advice(advice: Document, best: Document) -> Iterator[str]:
    target, replays = f"a p95 wait of {advice['target_p95_s']:g} s", counted(advice["replays"], "replay")
    if not advice["met"]:
        yield f"No settings tried give {target} ({replays}). At best it is {best['wait_p95_s']:,.1f} s."
        yield "What remains is start-up time, or a limit of lanes, rules or standing runners."
    elif not advice["changes"]:
        yield f"Keep your settings: nothing cheaper was found that gives {target} ({replays})."
    else:
        yield f"The cheapest setup found for {target} ({replays}):"
    for change in advice["changes"]:
        where = (
            f"; host.slots on {change['host']}" if change["host"] and change["key"] != "host.slots" else ""
        )
        now = "unset" if change["from"] is None else json.dumps(change["from"])
        yield f"  {change['key']} = {json.dumps(change['to'])}  # now {now}{where}"
    if options := advice["options"]:
        yield from (
            "",
            "Also tried:",
            *table([["p95 wait", "Mean wait", "Cost", "With"], *map(_option, options)]),
        )
    keys = [change["key"] for each in (advice, *options) for change in each["changes"]]
    if any(key.endswith(".boot_s") for key in keys):
        yield "A shorter boot_s stands for an image from `runyard aws bake`. Its time is assumed."
    if any(key.endswith(".hourly_usd") for key in keys):
        yield "Other slots for a pool stand for smaller or larger instance_types, priced by their slots."
    if any(key.startswith("replay.hosts.") and key.endswith(".labels") for key in keys):
        yield "The cost leaves out the price of the new machine."


def _option(option: Document) -> list[str]:
    changes = (f"{each['key']}={json.dumps(each['to'], separators=(',', ':'))}" for each in option["changes"])
    waits = (f"{option[key] or 0:,.1f} s" for key in ("wait_p95_s", "wait_mean_s"))
    return [*waits, f"{option['cost']:,.2f}", " ".join(changes)]
