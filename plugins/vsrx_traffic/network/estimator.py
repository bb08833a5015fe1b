"""4D-Var on a network of links, as an estimator."""

from typing import Literal

from pydantic import PositiveInt

import vsrx
from vsrx_traffic.estimators import Kriging

EFFORT = 2_500_000  # cell updates in one solve of all the starts over the whole record, unless one start takes more
STARTS, ITERATIONS = (1, 16), (200, 300)


class NetworkVariational(vsrx.Estimator):
    """4D-Var with a cell-transmission model on a network. It learns demands, turning shares, diagrams and incidents."""

    starts: PositiveInt | Literal["auto"] = "auto"
    """Fits that are averaged, each with its incidents at other places. By default 1 to 16, by the record's size."""
    iterations: PositiveInt | Literal["auto"] = "auto"
    """Of Adam. By default 300, or as few as 200 on a large record."""
    seed: int = 0

    def fit(self, problem: vsrx.Problem) -> vsrx.Estimate:
        from pathlib import Path

        return self.fit_in(vsrx.Workspace(Path()), problem)

    def fit_in(self, workspace: vsrx.Workspace, problem: vsrx.Problem) -> vsrx.Estimate:
        import numpy as np

        from vsrx_traffic.network import analysis
        from vsrx_traffic.network.corridor import Corridor
        from vsrx_traffic.network.descent import descend
        from vsrx_traffic.network.setting import Setting

        observations = problem.observations
        if not observations.linked:
            raise vsrx.InputError(
                "network-4d-var needs a network. Give a table of links with the readings, or stations with their types "
                "and lanes, whose counts balance."
            )
        if observations.rows.query("sensor != ''").reindex(columns=["speed", "flow"]).isna().all().any():
            estimate = Kriging().fit_in(workspace, problem)
            estimate.notes.append("The field is kriging's along each route, since the law needs counts and speeds.")
            return estimate
        corridor = None if observations.graph else Corridor(problem)
        network = corridor.problem if corridor else problem
        setting = Setting(network)
        affordable = EFFORT * observations.share / setting.updates
        starts = int(np.clip(affordable, *STARTS)) if self.starts == "auto" else self.starts
        iterations = (
            int(np.clip(affordable * ITERATIONS[1], *ITERATIONS)) if self.iterations == "auto" else self.iterations
        )
        fits = descend(setting, starts, iterations, self.seed, lambda share: workspace.watch({"progress": share}))
        other = Kriging().fit_in(workspace, problem) if fits.trust < 1 else None
        estimate = analysis.estimate(network, setting, fits, corridor.from_road(other) if corridor and other else other)
        estimate = corridor.to_road(estimate) if corridor else estimate
        if other:
            estimate.notes.append(
                "The counts do not wholly bear out the law, so kriging makes up some or all of the field."
            )
        names = setting.rows.groupby("x")["sensor"].first()
        for x, bias in setting.biases[abs(setting.biases - 1) > 0.05].items():
            estimate.notes.append(f"The station {names[x]} counts about {bias:.1f} times what the others imply.")
        return estimate

    def smooths(self) -> bool:
        return True
