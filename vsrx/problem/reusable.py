"""An estimate that can answer another record from the same sensors."""

from typing import Self

from vsrx.data.observations import Observations
from vsrx.geometry.domain import Domain
from vsrx.problem.estimate import Estimate
from vsrx.problem.problem import Problem
from vsrx.problem.workspace import Workspace


class Reusable(Estimate):
    doubt = ""  # why it needs refining, if it does

    def anew(self, observations: Observations, domain: Domain) -> Self:
        raise NotImplementedError

    def refine(self, workspace: Workspace, problem: Problem) -> None:
        """Improve it by slower means."""
        raise NotImplementedError
