"""A run as a torch module and as an exported model, against `predict`."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from conftest import detectors

import vsrx
from vsrx.runs.export import as_onnx
from vsrx.testing import tiny_recipe

BARE = {"report": False, "workers": 1}
SMALL = {"network": {"base": [6], "block": [6], "blocks": 1}, "train.steps": 2, "train.points": 100}


def onnx(path):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda points: dict(zip(names, session.run(None, {"points": points.numpy()}), strict=True))


def agree(run, model, points, table=None):
    """Also where there is no answer, and for a single point."""
    expected = run.predict(pd.DataFrame(points.double(), columns=[*run.frame.axes, "t"]) if table is None else table)
    with torch.no_grad():
        found, first = model(points), model(points[:1])
    assert list(found) == list(run.quantities)
    for name, values in found.items():
        tolerance = 1e-4 * float(abs(expected[name]).max())
        np.testing.assert_allclose(values, expected[name], atol=tolerance)
        np.testing.assert_allclose(first[name], values[:1], atol=tolerance)
    return expected


def drawn(*spans, count=500):
    return torch.tensor(np.random.default_rng(0).uniform(*np.transpose(spans), (count, len(spans)))).float()


def test_members_export_in_both_forms(cli):
    run = vsrx.train("tiny", out="run", set={"members": 2, "architecture.fourier": 2}, **BARE)
    points = drawn((0, 1), (0, 0.5))
    cli("export run --out model.onnx")
    cli("export run --out model.pt2")
    for model in (run.module(), onnx("model.onnx"), torch.export.load("model.pt2").module()):
        agree(run, model, points)
        assert np.isnan(model(torch.tensor([[1.2, 0.1], [0.5, -0.1]]))["density"].tolist()).all()
    assert not any(b"module.py" in Path(name).read_bytes() for name in ("model.onnx", "model.pt2"))
    assert onnxruntime.InferenceSession("model.onnx").get_inputs()[0].shape == ["N", 2]
    Path("mine.onnx").write_text("mine")
    assert "add --force" in cli("export run --out mine.onnx", 2) and "must end in" in cli("export run --out m.h5", 2)


@pytest.mark.parametrize("estimator", ["linear", "4d-var", {"name": "rehearsal", "width": 4}])
def test_grids_export(estimator, coarsely):
    changes = {"scenario.sensors": {"initial": 0, "detectors": 6, "times": 20}, "train.steps": 2}
    run = vsrx.train(tiny_recipe("scheme"), set=changes | {"estimator": estimator}, **BARE)
    agree(run, onnx(run.export("model.onnx")), drawn((0, 1), (0, 0.5)))


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"estimator": "kriging", "guide": False}, SMALL], ids=["kriging", "guided"])
def test_days_on_falling_mileposts_export_with_their_nights_empty(changes):
    table = detectors(days=2, hours=(6, 8), speed=lambda t, x: 50 + 8 * np.sin(t.dt.minute / 9 + 2 * x))
    table["x [mi]"] = 400 - table["x [mi]"]
    single = {"validation.folds": 0, "validation.candidates": [], "data.falling": True, "members": 1}
    run = vsrx.train("road", table, set=changes | single, **BARE)
    points, path = drawn((397, 400.5), (-600, 27 * 3600), count=3000), run.export("road.onnx")
    start = json.loads(onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map["start"])
    points[:, 1].round_()
    rows = pd.DataFrame({"x": points[:, 0].double(), "t": pd.to_datetime(start + points[:, 1].double(), unit="s")})
    expected = agree(run, onnx(path), points, rows)
    assert len(run.manifest.windows) == 2 and 0.05 < expected["speed"].notnull().mean() < 0.3


def test_overlapping_windows_are_blended():
    changes = {"windows": {"readings": 40, "stamps": 25}, "train.steps": 2}
    run = vsrx.train("tiny", set=changes, **BARE)
    assert len(run.manifest.windows) > 1
    agree(run, run.module(), drawn((0, 1), (0, 0.5)))


@pytest.mark.slow
def test_a_plane_exports_with_no_answer_in_its_island(coarsely):
    recipe = {
        "flux": {"name": "shallow-water", "bed": {"at": [0, 1, 3], "values": [0.2, 0.1, 0], "about": [2, 1]}},
        "estimator": "finite-volume",
        "boundaries": {"rest": "wall"},
        "initial": {"surface": {"breaks": [1], "values": [1, 0.6]}, "velocity_x": 0, "velocity_y": 0},
        "domain": {
            "t": [0, 0.3],
            "geometry": {"rectangle": [[0, 0], [4, 2]], "minus": [{"disk": [2, 1], "radius": 0.5}]},
        },
        "scenario": {"cells": 20, "grid": [3, 10]},
    }
    run, points = vsrx.train(recipe, **BARE), drawn((0, 4), (0, 2), (0, 0.3))
    model, radius = onnx(run.export("plane.onnx")), (points[:, :2] - torch.tensor([2, 1])).norm(dim=1)
    agree(run, model, points[radius > 0.5])
    assert np.isnan(model(points[radius < 0.47])["depth"]).all()


def test_derivatives_are_in_the_users_units():
    units = {"scenario.units": {"t": "min", "x": "km", "density": "veh/km"}, "train.dtype": "float64"}
    flux = {"flux.free_speed": "60 km/h", "flux.jam_density": "1 veh/km", "train.steps": 2}
    run = vsrx.train("tiny", set=units | flux, **BARE)
    module, points, step = run.module(), drawn((0.1, 0.9), (0.1, 0.4), count=20).double(), 1e-4

    def speed(dx=0, dt=0):
        return run.predict(pd.DataFrame({"x": points[:, 0] + dx, "t": points[:, 1] + dt}))["speed"].values

    expected = {
        ("x",): (speed(dx=step) - speed(dx=-step)) / (2 * step),
        ("t",): (speed(dt=step) - speed(dt=-step)) / (2 * step),
        ("x", "x"): (speed(dx=step) - 2 * speed() + speed(dx=-step)) / step**2,
    }
    for axes, values in expected.items():
        found = module.derivative(points, "speed", *axes)
        np.testing.assert_allclose(found.detach(), values, atol=1e-3 * abs(values).max())
    found.sum().backward()
    assert all(weight.grad is not None for weight in module.parameters())
    with pytest.raises(vsrx.InputError, match="has no 'y'"):
        module.derivative(points, "speed", "y")
    with pytest.raises(vsrx.InputError, match="must be rows of x, t"):
        module(points[:, :1])


def test_a_grid_has_derivatives_too():
    t, x = (v.ravel() for v in np.meshgrid(np.linspace(0, 1, 9), np.linspace(0, 2, 9)))
    table = pd.DataFrame({"t": t, "x": x, "density": 0.2 + 0.1 * x + 0.3 * t})
    module, points = vsrx.train("tiny", table, set={"estimator": "linear"}, **BARE).module(), drawn((0, 2), (0, 1))
    for axis, slope in (("x", 0.1), ("t", 0.3)):
        assert module.derivative(points, "density", axis).tolist() == pytest.approx([slope] * 500, abs=2e-3)


def test_what_cannot_be_exported_says_so():
    class Looked(vsrx.Flux):
        components = ("density",)

        def flux(self, u, point):
            return u * (1 - u)

        def admit(self, u):
            return u if u.min() > 0 else u.abs()

    run = vsrx.train("tiny", plugins=[Looked()], set={"train.steps": 1}, **BARE)
    with pytest.raises(vsrx.InputError, match="cannot be exported, since its flux"):
        run.export("model.onnx")
    assert not Path("model.onnx").exists()


def test_onnx_finds_buckets_as_torch_does():
    class Buckets(torch.nn.Module):
        def forward(self, points):
            cases = [(torch.arange(float(count)), right) for count in (0, 1, 2, 7, 8) for right in (False, True)]
            return torch.stack([torch.bucketize(points, edges, right=right) for edges, right in cases])

    values = torch.arange(-1, 9, 0.5)
    program = torch.export.export(Buckets(), (values[:3],), dynamic_shapes=[{0: torch.export.Dim("N")}])
    as_onnx(program, ["buckets"]).save("buckets.onnx")
    assert onnx("buckets.onnx")(values)["buckets"].tolist() == Buckets()(values).tolist()
