"""The components that come with the core, registered like any plugin's."""

from vsrx.base.hookspecs import Add
from vsrx.estimators.auto import Auto
from vsrx.estimators.finite_volume import FiniteVolume
from vsrx.estimators.linear import Linear
from vsrx.estimators.pinn.architectures import ModifiedMlp, Perceptron
from vsrx.estimators.pinn.components import Adam, Lbfgs, Scheme, Soap, Strong
from vsrx.estimators.pinn.estimator import Pinn
from vsrx.estimators.rehearsal.estimator import Rehearsal
from vsrx.estimators.variational.estimator import Variational
from vsrx.laws.boundaries import Given, Open, Periodic, Unknown, Varying, Wall


def register(add: Add) -> None:
    add("auto", Auto)
    add("pinn", Pinn)
    add("rehearsal", Rehearsal)
    add("finite-volume", FiniteVolume)
    add("4d-var", Variational)
    add("linear", Linear)
    add("open", Open)
    add("periodic", Periodic)
    add("wall", Wall)
    add("given", Given)
    add("varying", Varying)
    add("unknown", Unknown)
    add("strong", Strong)
    add("scheme", Scheme)
    add("adam", Adam)
    add("soap", Soap)
    add("l-bfgs", Lbfgs)
    add("perceptron", Perceptron)
    add("modified-mlp", ModifiedMlp)
