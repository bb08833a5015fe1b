from pathlib import Path

import pytest

import vsrx
from vsrx.recipe.loading import parse_change, shipped


@pytest.mark.parametrize("name", shipped())
def test_each_shipped_recipe_loads_and_resolves_to_itself(name):
    recipe = vsrx.load_recipe(name)
    assert vsrx.load_recipe(recipe.plain()) == recipe


def test_the_papers_eight_variants_are_every_subset():
    subsets = {frozenset(vsrx.load_recipe(name).curricula) for name in shipped() if name.startswith("paper/")}
    assert len(subsets) == 8 and set().union(*subsets) == {"rar", "primal-dual", "causality"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.stpes=3", "unknown key 'train.stpes'. Did you mean 'steps'"),
        ("trian.steps=3", "unknown key 'trian'. Did you mean 'train'"),
        ("flux.name=greenshield", "unknown flux 'greenshield'. Did you mean 'greenshields'"),
        ("flux.freespeed=1", "unknown key 'flux.freespeed'. Did you mean 'free_speed'"),
        ("curricula.causal=true", "Did you mean 'causality'"),
        ("curricula.rar.ad=1", "unknown key 'curricula.rar.ad'. Did you mean 'add'"),
        ("train.dtype=float46", "train.dtype cannot be 'float46'. Did you mean 'float64'"),
        ("train.steps=-1", "train.steps cannot be -1"),
        ("train.steps=99999999999", "less than or equal to 10000000"),
        ("train.huber=nan", "finite"),
        ("network.base=[100000]", "network.base"),
        ("network.block=[1024,1024,1024,1024,1024,1024]", "above the limit"),
        ("flux.free_speed=0", "flux.free_speed: must lie between 0 and inf"),
        ("flux.free_speed=3 kg", "does not measure"),
        ("flux.learn=['speed']", "Did you mean 'free_speed'"),
        ("scenario.initial.density={breaks=[1],values=[1]}", "1 positions need 2 values"),
        ("scenario.initial.density={profile='sine',amplitud=1}", "Did you mean 'amplitude'"),
        ("scenario.initial.density=__import__('os')", "scenario.initial.density cannot be"),
        ("validation.candidates=[{'train.stps'=1}]", "Did you mean 'steps'"),
    ],
)
def test_a_mistake_is_named_with_the_nearest_choice(change, message):
    with pytest.raises(vsrx.InputError) as error:
        vsrx.load_recipe("lwr", [parse_change(change)])
    assert message in str(error.value)


def test_the_last_change_wins_and_units_become_si():
    recipe = vsrx.load_recipe("lwr", [("train.steps", 1), ("train.steps", 2), ("flux.free_speed", "36 km/h")])
    assert recipe.train.steps == 2 and recipe.flux["free_speed"] == pytest.approx(10)


def test_another_component_keeps_only_the_options_that_it_shares():
    assert vsrx.load_recipe("lwr", {"flux.name": "triangular"}).flux["free_speed"] == 1.5
    assert vsrx.load_recipe("fluxes/sod", {"residual.name": "strong"}).residual.keys() == {"name", "steep"}
    assert vsrx.load_recipe("road", {"flux.name": "greenshields"}).flux["learn"] == [
        "free_speed",
        "jam_density",
        "inflow",
    ]


def test_paths_are_relative_to_the_recipe_and_files_replace_the_bases_scenario(tmp_path):
    Path("a").mkdir()
    Path("a/r.toml").write_text('base = "lwr"\ndata.files = ["s.csv"]')
    recipe = vsrx.load_recipe("a/r.toml")
    assert (recipe.data.files, recipe.scenario, recipe.domain.t) == ([str(tmp_path / "a/s.csv")], None, None)


def test_a_recipe_cannot_be_its_own_base():
    Path("r.toml").write_text('base = "r.toml"')
    with pytest.raises(vsrx.InputError, match="its own base"):
        vsrx.load_recipe("r.toml")


def test_a_scenario_merges_with_its_bases_key_by_key():
    own = {"initial": {"depth": {"breaks": [0.5], "values": [1, 0.3]}}, "sensors": {"times": 7}}
    truth, _ = vsrx.simulate({"base": "fluxes/dam-break", "scenario": own})
    assert truth["depth"][0, -1] == 0.3 and (truth["velocity"][0] == 0).all()
    merged, base = vsrx.load_recipe({"base": "lwr", "scenario": {"initial": {"density": 0.2}}}), vsrx.load_recipe("lwr")
    assert merged.scenario == base.scenario.model_copy(update={"initial": {"density": 0.2}})


def test_a_start_in_other_quantities_replaces_the_bases_scenario():
    recipe = vsrx.load_recipe({"base": "lwr", "flux": "burgers", "scenario": {"initial": {"u": 1}}})
    assert (recipe.scenario.initial, recipe.scenario.left) == ({"u": 1}, {})


def test_a_component_may_be_chosen_by_its_name_and_then_changed():
    recipe = vsrx.load_recipe("lwr", [("estimator", "finite-volume"), ("estimator.cells", 50)])
    assert recipe.estimator == {"name": "finite-volume", "cells": 50, "second_order": True}
