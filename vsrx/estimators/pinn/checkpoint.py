"""All that training needs in order to go on as if it had never stopped."""

from collections.abc import Mapping
from typing import Any

import torch

from vsrx.base.curricula import Batch, Curriculum
from vsrx.estimators.pinn.descent import Descent
from vsrx.estimators.pinn.step import Outcome, Step

OF_FIT = ("step", "seconds", "multipliers", "anchors", "logged", "events")


def gather(descent: Descent, step: Step, curricula: Mapping[str, Curriculum]) -> dict[str, Any]:
    fit, loss = descent.fit, step.loss
    return {name: getattr(fit, name) for name in OF_FIT} | {
        "learned": loss.learned.raw,
        "optimisers": [optimiser.state_dict() for optimiser in descent.optimisers()],
        "last": vars(fit.last) | {"batch": vars(fit.last.batch)} if fit.step else None,
        "since resampling": [loss.operator.state, step.chances, loss.data_corner, step.rows(fit.anchors)],
        "curricula": {
            name: {"state": c.state, "parameters": c.parameters, "rng": c.rng.bit_generator.state}
            for name, c in curricula.items()
        },
    }


@torch.no_grad()
def restore(descent: Descent, step: Step, curricula: Mapping[str, Curriculum], checkpoint: Mapping[str, Any]) -> None:
    fit, loss, saved = descent.fit, step.loss, checkpoint["training"]
    for name in OF_FIT:
        setattr(fit, name, saved[name])
    fit.network.load_state_dict(checkpoint["model"]["weights"])
    fit.network.active = checkpoint["model"]["active"]
    for optimiser, state in zip(descent.optimisers(), saved["optimisers"], strict=True):
        optimiser.load_state_dict(state)
    for name, raw in loss.learned.raw.items():
        raw.copy_(saved["learned"][name])
    if last := saved["last"]:
        fit.last = Outcome(**last | {"batch": Batch(**last["batch"])})
    if held := saved.get("since resampling"):
        loss.operator.state, step.chances, loss.data_corner, rows = held
        step.placed = fit.anchors, fit.anchors._version, rows
    for name, curriculum in curricula.items():
        own = saved["curricula"][name]
        curriculum.state, curriculum.rng.bit_generator.state = own["state"], own["rng"]
        for key, parameter in curriculum.parameters.items():
            parameter.copy_(own["parameters"][key])
