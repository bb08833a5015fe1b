"""An estimator turns a problem into an estimate."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from vsrx.base.components import Component

if TYPE_CHECKING:
    from vsrx.geometry.domain import Domain
    from vsrx.laws.flux import Flux
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem
    from vsrx.problem.workspace import Workspace


class Estimator(Component):
    """Only `fit` must be written. An option named `seed`, `guide` or `training` is filled in from the recipe."""

    kind: ClassVar[str] = "estimator"

    on_graphs: ClassVar[bool] = True  # whether it has an answer on one
    in_planes: ClassVar[bool] = False  # the same. Its points are then (x, y, t)

    def fit(self, problem: Problem) -> Estimate:
        raise NotImplementedError

    def fit_in(self, workspace: Workspace, problem: Problem) -> Estimate:
        """The same for a fit that takes long: it reports its progress, and leaves checkpoints to go on from.

        On a graph, `fit` is given each route as an interval.
        """
        from vsrx.problem.routed import along_routes

        return along_routes(self.fit, problem) if problem.domain.graph else self.fit(problem)

    @classmethod
    def restore(cls, flux: Flux, domain: Domain, described: dict[str, Any], folder: Path) -> Estimate:
        """The estimate whose own `describe` gave this."""
        raise NotImplementedError

    def peer(self, problem: Problem) -> Estimator | None:
        """The strongest classical estimator for this problem, if a report should set the result beside it."""
        return None

    def smooths(self) -> bool:
        """Whether it leaves unfitted, on purpose, scatter that no neighbouring sensor shares."""
        return False

    def on_gpu(self) -> bool:
        """Whether it needs the GPU, at which fits take turns."""
        return False
