"""Which of GitHub's quirks a seed meets."""

from dataclasses import fields
from random import Random

from runyard.replay.listener import VERSION
from runyard.sandbox.model import Order, Quirks

_MOST_RATES = {
    "never_dispatched": 0.05,
    "busy_false_mid_job": 1.0,
    "listed_offline_once": 0.5,
    "ghost_stays_busy": 0.5,
    "register_fails_but_creates": 0.2,
    "webhooks_lost": 0.7,
    "webhooks_late": 0.5,
    "webhooks_repeated": 0.5,
    "webhooks_reordered": 0.5,
}
# The share of seeds, and the value. What takes days at GitHub is brought within reach of a seed.
_UNUSUAL: dict[str, tuple[float, object]] = {
    "acquire_within_s": (0.2, 30),
    "beaten_dispatch_s": (0.3, 60),
    "queue_limit_s": (0.05, 500),
    "ghost_s": (0.3, 60),
    "idle_jit_vanishes_s": (0.3, 120),
    "unused_jit_expires_s": (0.1, 100),
    "offline_standing_expires_s": (0.05, 300),
    "deleted_runner_status": (0.5, 401),
    "dead_runner_online_s": (0.5, 60),
    "dead_runner_busy_s": (0.5, 120),
    "cancel_grace_s": (0.2, 5),
    "webhook_delay_s": (0.2, 10),
    "webhook_late_s": (0.3, 15),
}


def unsettle(quirks: Quirks, random: Random, now: float, span_s: float) -> None:
    quirks.order = random.choice(list(Order))
    for field in fields(quirks):
        if field.type is bool:
            setattr(quirks, field.name, random.random() < 0.5)
    for name, most in _MOST_RATES.items():
        setattr(quirks, name, random.choice((0, random.uniform(0, most))))
    for name, (share, value) in _UNUSUAL.items():
        if random.random() < share:
            setattr(quirks, name, value)
    if random.random() < 0.1:
        quirks.version_retires_at[VERSION] = now + random.uniform(span_s / 2, span_s)
    quirks.signalled_job_fails_s *= random.choice((1, 1, 0.1))


def calm(quirks: Quirks) -> None:
    """What strikes by chance stops."""
    for name in _MOST_RATES:
        setattr(quirks, name, 0)
