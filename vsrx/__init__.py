"""Reconstruct the state of a hyperbolic conservation law from sparse sensors.

    run = vsrx.train("road", data=table)
    run.field()["speed"].plot()

`__init__.pyi` lists the public API. Each name is imported on first use, so that `vsrx --help` does not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
