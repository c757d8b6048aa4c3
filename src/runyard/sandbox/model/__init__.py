"""GitHub Actions as a model with no I/O, clock or global randomness. Start at `GitHub`."""

from runyard.sandbox.model.github import GitHub
from runyard.sandbox.model.meter import Limits, Meter, Quota
from runyard.sandbox.model.outbox import Event
from runyard.sandbox.model.quirks import Order, Quirks
from runyard.sandbox.model.records import (
    Conclusion,
    Gone,
    Head,
    Job,
    JobSpec,
    Killer,
    Message,
    Notice,
    Refused,
    Repo,
    Run,
    Runner,
    Scope,
    Status,
    Step,
)

__all__ = [
    "Conclusion",
    "Event",
    "GitHub",
    "Gone",
    "Head",
    "Job",
    "JobSpec",
    "Killer",
    "Limits",
    "Message",
    "Meter",
    "Notice",
    "Order",
    "Quirks",
    "Quota",
    "Refused",
    "Repo",
    "Run",
    "Runner",
    "Scope",
    "Status",
    "Step",
]
