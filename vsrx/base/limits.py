"""Sizes past which vsrx refuses a job before it allocates anything."""

from vsrx.base.errors import InputError

FILE_BYTES = 2_000_000_000  # one sensor file
ROWS = 20_000_000  # sensor readings in one run
GRID = 50_000_000  # nodes of a gridded field, simulated or written
CELLS = 50_000  # finite-volume cells
PLANE_CELLS = 4_000_000  # the same in a plane
CORNERS = 2_000  # of a polygon
CELL_UPDATES = 20_000_000_000  # cells times time steps of one simulation
DIFFERENTIATED = 10_000_000  # the same in a plane, over all starts, for one gradient of 4D-Var
LINKS = 5_000  # in a network
WIDTH = 1024  # units in a layer
LAYERS = 16  # hidden layers in a block
BLOCKS = 16
WEIGHTS = 10_000_000
POINTS = 5_000_000  # anchors
STEPS = 10_000_000
EXPORTED = 1_500_000_000  # bytes: an ONNX file holds 2 GB
FITS = 10_000  # fits in a run, and runs in a study


def refuse_above(size: float, limit: int, what: str, advice: str) -> None:
    if size > limit:
        raise InputError(f"{what}: {size:,.0f} is above the limit of {limit:,}. {advice}")
