from collections.abc import Iterator

from runyard.cli.status import WAITING_SHOWN, sentence
from runyard.cli.terminal import Document, clock, duration, table


def why_lines(answer: Document) -> Iterator[str]:
    jobs = answer["jobs"][:WAITING_SHOWN]
    if not jobs:
        yield "No job is waiting."
    for index, job in enumerate(jobs):
        if index:
            yield ""
        yield from _job_lines(job, answer["now"])
    if answer["total"] > len(jobs):
        yield from ("", f"And {answer['total'] - len(jobs):,} more. Name a job, or add --json.")
    if answer["story"]:
        yield ""
        yield from table(
            [
                [clock(each["at"]), each["what"], each["runner"], sentence(each["why"])]
                for each in answer["story"]
            ]
        )


def _job_lines(job: Document, now: float) -> Iterator[str]:
    yield f"{job['repo']}: {job['workflow']} / {job['name']} (job {job['id']})"
    if why := job["why"]:
        rows = [
            ["Waiting:", f"{duration(now - job['queued_at'])}, for [{', '.join(job['labels'])}]"],
            ["Cause:", f"{why['says']} [{why['reason']}, {job['confidence']} confidence]"],
            ["Evidence:", why["evidence"]],
            ["To do:", why["fix"]],
        ]
        yield from table([row for row in rows if row[1]])
        return
    state = f"Ended ({job['conclusion']})" if job["status"] == "completed" else job["status"].capitalize()
    if job["started_at"] is None:
        yield f"  {state}, with no runner."
    else:
        wait = duration(job["started_at"] - job["queued_at"])
        yield f"  {state} on {job['host'] or job['runner'] or 'a runner'}, after a wait of {wait}."
    if failure := job["failure"]:
        yield f"  Not your code: {sentence(failure)}. {failure['fix']}."
