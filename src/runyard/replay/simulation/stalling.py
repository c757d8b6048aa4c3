"""A world whose controller's journal can be unwritable."""

from dataclasses import replace

from runyard.core.calls import Deregister
from runyard.core.facts import CallFailed, Fact
from runyard.core.fleet import Fleet, Outcome
from runyard.core.reasons import Problem, Reason
from runyard.replay.controller import Controller
from runyard.replay.world import World

_LOOK_KEEPS_S = 1.0


class StallingController(Controller):
    """Like the daemon, it waits for a write to go through, then acts late on all of it but the DELETEs."""

    unwritable = False
    _stalled: tuple[Fleet, Outcome] | None = None
    _unheard: tuple[Fact, ...] = ()

    def hold_back(self, fleet: Fleet, _facts: list[Fact], outcome: Outcome) -> None:
        """Must be the last observer."""
        if self.unwritable and outcome.changes:
            self._stalled = fleet, replace(outcome)
            outcome.calls, outcome.cloud_calls, outcome.orders = [], [], {}

    def mend(self) -> None:
        self.unwritable = False
        if self._stalled is None:
            return
        (fleet, outcome), facts = self._stalled, [*self._unheard]
        self._stalled, self._unheard = None, ()
        if self._clock.now > fleet.now + _LOOK_KEEPS_S:
            deletes = [call for call in outcome.calls if isinstance(call, Deregister)]
            facts += [CallFailed(call, Problem(Reason.STORE_UNWRITABLE)) for call in deletes]
            outcome.calls = [call for call in outcome.calls if call not in deletes]
        self._act(fleet, outcome)
        self._step(fleet, facts)

    def crash(self) -> None:
        self._stalled, self._unheard = None, ()
        super().crash()

    def _step(self, fleet: Fleet, facts: list[Fact]) -> None:
        if self._stalled is None:
            super()._step(fleet, facts)
        else:
            self._unheard += tuple(facts)


class StallingWorld(World):
    controller: StallingController
    controller_kind = StallingController
