"""What a fit needs in order to go on as if it had never stopped, or to start from another."""

from collections.abc import Mapping
from typing import Any

import torch

from vsrx.base.curricula import Batch, Curriculum
from vsrx.base.errors import InputError
from vsrx.base.registry import build
from vsrx.estimators.pinn.descent import Descent
from vsrx.estimators.pinn.fit import Fit
from vsrx.estimators.pinn.loss import Loss
from vsrx.estimators.pinn.step import Outcome, Step

OF_FIT = ("step", "seconds", "multipliers", "anchors", "logged", "events")


def gather(descent: Descent, step: Step, curricula: Mapping[str, Curriculum]) -> dict[str, Any]:
    fit, loss = descent.fit, step.loss
    held = {
        "learned": loss.learned.raw,
        "last": vars(fit.last) | {"batch": vars(fit.last.batch)} if hasattr(fit, "last") else None,
        "since resampling": [loss.operator.state, step.chances, loss.data_corner, step.rows(fit.anchors)],
        "curricula": {
            name: {"state": c.state, "parameters": c.parameters, "rng": c.rng.bit_generator.state}
            for name, c in curricula.items()
        },
    }
    return {name: getattr(fit, name) for name in OF_FIT} | descent.state() | held


@torch.no_grad()
def restore(descent: Descent, step: Step, curricula: Mapping[str, Curriculum], checkpoint: Mapping[str, Any]) -> None:
    fit, loss, saved = descent.fit, step.loss, checkpoint["training"]
    for name in OF_FIT:
        setattr(fit, name, saved[name])
    fit.network.load_state_dict(checkpoint["model"]["weights"])
    fit.network.active = checkpoint["model"]["active"]
    descent.restore(saved)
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


@torch.no_grad()
def inherit(fit: Fit, loss: Loss, origin: Mapping[str, Any]) -> None:
    """Take another fit's weights. If it comes with a history, this fit continues it from where it ended."""
    weights, own = origin["model"]["weights"], fit.network.state_dict()
    for name in sorted(own.keys() | weights.keys()):
        if name not in own or name not in weights or own[name].shape != weights[name].shape:
            raise InputError(
                f"the network to start from is not like this one: they differ in {name}. Keep its `architecture` and "
                "`[network]`, and use a law with as many components."
            )
    # Another problem has its own range of states, to which the scaled answer carries over.
    ranges = {name: own[name] for name in ("centre", "scale") if name in own and not origin["history"]}
    fit.network.load_state_dict(weights | ranges)
    fit.network.active = max(fit.active, origin["model"]["active"])
    for row in origin["history"][-1:]:
        fit.step, fit.seconds, fit.events = row["step"], row["seconds"], origin["events"]
        fit.multipliers.copy_(fit.multipliers.new_tensor([row[f"multiplier/{i}"] for i in range(fit.stacks)]))
        loss.learned.take(build("flux", origin["model"]["flux"]))
