"""An estimator that starts from another's estimate."""

from typing import TYPE_CHECKING, ClassVar

from vsrx.base.components import Choice
from vsrx.base.registry import build, choice_of
from vsrx.problem.estimator import Estimator

if TYPE_CHECKING:
    from vsrx.problem.estimate import Gridded
    from vsrx.problem.problem import Problem


class Guided(Estimator):
    on_graphs: ClassVar = False
    guide: Choice | None = None

    def start(self, problem: Problem) -> Gridded | None:
        """The guide's estimate, which is made once for a problem."""
        if self.guide is None:
            return None
        guide: Estimator = build("estimator", self.guide, "guide")
        if (key := repr(choice_of(guide))) not in problem.fitted:
            problem.fitted[key] = guide.fit(problem)
        return problem.fitted[key].gridded
