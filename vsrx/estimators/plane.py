"""What is known of the start in a plane: stated, or read densely by sensors."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from vsrx.estimators.traces import ON_SIDE, WIDEST_GAP, Traces
from vsrx.geometry.cut import CutCells, centres_of
from vsrx.problem.problem import Problem
from vsrx.solver.simulation import stated_state

Start = Callable[[Tensor], Tensor]  # states at places (N, 2)
NEIGHBOURS = 8


def start_of(problem: Problem) -> Start | None:
    flux, domain = problem.flux, problem.domain
    assert domain.region
    if len(problem.initial) == len(flux.components):
        return lambda places: flux.admit(stated_state(flux, problem.initial, places, domain))
    rows = problem.observations.rows[(problem.points[:, -1].abs() < ON_SIDE).cpu().numpy() & (not problem.scattered)]
    wanted = (own := centres_of(domain.region, 100))[domain.region.inside(own)]
    for names in (flux.components, flux.primitives, flux.levels + flux.primitives[1:]):
        read = rows.reindex(columns=["x", "y", *names]).dropna()
        if len(names) == len(flux.components) and len(read) > NEIGHBOURS:
            tree = KDTree(read[["x", "y"]])
            if tree.query(wanted)[0].max() <= WIDEST_GAP * domain.length:
                return _between(problem, tree, names, read[list(names)].to_numpy())
    return None


def _between(problem: Problem, tree: KDTree, names: tuple[str, ...], values: np.ndarray) -> Start:
    """Each reading stands for the places nearest to it, with a slope that is cut back until it makes no new extreme at
    its neighbours (Barth and Jespersen's limiter). A jump so stays a jump."""
    near = tree.query(tree.data, NEIGHBOURS + 1)[1]
    offsets, rises = tree.data[near] - tree.data[:, None], values[near] - values[:, None]
    slopes = np.linalg.pinv(offsets) @ rises
    reached = offsets @ slopes / 2
    allowed = np.where(reached > 0, rises.max(1, keepdims=True), rises.min(1, keepdims=True))
    slopes *= np.divide(allowed, reached, np.ones_like(reached), where=reached != 0).min(1, keepdims=True).clip(0, 1)

    def state(places: Tensor) -> Tensor:
        nearest = tree.query(at := places.cpu().numpy())[1]
        found = places.new_tensor(values[nearest] + np.einsum("nd,ndq->nq", at - tree.data[nearest], slopes[nearest]))
        points = torch.cat([places, 0 * places[:, :1] + problem.domain.t[0]], -1)
        return problem.flux.admit(problem.flux.state(dict(zip(names, found.unbind(-1), strict=True)), points))

    return state


def cells_of(problem: Problem) -> Callable[[int], CutCells]:
    """By their number along the longer side. The last few are kept."""
    region = problem.domain.region
    assert region
    return lru_cache(6)(lambda count: CutCells(region, count, problem.like))


def decided(problem: Problem) -> bool:
    """Whether what is known of the start and the boundary fixes the solution, on a line or in a plane."""
    return bool(start_of(problem)) and all(problem.ends) if problem.domain.region else Traces(problem).complete
