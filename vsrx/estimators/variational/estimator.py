"""4D-Var as an estimator."""

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from vsrx.base import limits
from vsrx.estimators.guided import Guided

if TYPE_CHECKING:
    from vsrx.problem.estimate import Estimate
    from vsrx.problem.problem import Problem
    from vsrx.problem.workspace import Watcher, Workspace


class Variational(Guided):
    """Strong-constraint 4D-Var: the solutions of the law that best fit the readings, from several starts.

    It gives their mean and their spread. Its first guess is the guide, or else linear interpolation.
    """

    in_planes: ClassVar = True
    starts: Annotated[int, Field(ge=2, le=100)] | None = None
    """How many. By default 7, or in a plane 2, and 4 if parameters are learned."""
    cells: Annotated[int, Field(ge=16, le=limits.CELLS)] | None = None
    """By default 200, or 64 along a plane's longer side, and fewer where waves cross the domain several times."""
    iterations: NonNegativeInt = 200
    """Steps of the descent in each stretch of time."""
    variation: NonNegativeFloat = 16.0
    """The cost of a jump over the whole range of the readings, in the start or at an end. A misfit of one standard
    deviation costs a half."""
    seed: int = 0

    def fit(self, problem: Problem, watch: Watcher = lambda row: None) -> Estimate:
        from vsrx.estimators.variational.cycle import analyse

        return analyse(self, problem, self.start(problem), watch)

    def fit_in(self, workspace: Workspace, problem: Problem) -> Estimate:
        return self.fit(problem, workspace.watch)
