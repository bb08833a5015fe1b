"""A small interchange, simulated with the cell-transmission model, for trying the tool."""

import numpy as np
import pandas as pd
import torch

import vsrx
from vsrx_traffic.network.cells import DemandAndSupply, Links

LINKS = [("west", "a", "c", 2400, 2), ("coast", "b", "c", 1800, 2), ("trunk", "c", "d", 2000, 3)]
LINKS += [("city", "d", "e", 2200, 2), ("airport", "d", "f", 1200, 1)]
SHARES, DEMANDS = [0, 0, 1, 0.75, 0.25], [0.55, 0.42, 0, 0, 0]  # the second in veh/s at the peak
STATIONS = [("west", 150), ("coast", 150), ("trunk", 450), ("city", 2050), ("airport", 950)]
INCIDENT = "city", 1300, 15, 25  # its link and metres, and the minutes from and to
MINUTES, STEPS = 45, 20  # the second in a minute


def interchange() -> dict[str, pd.DataFrame]:
    """Its links, and a minute's count and speed at each station. No station's speed shows the incident."""
    graph, rng = vsrx.Graph(tuple(vsrx.Link(*link) for link in LINKS)), np.random.default_rng(0)
    mesh = vsrx.Mesh(graph, 100, like := torch.empty(0, dtype=torch.float64, device="cpu"))
    lanes = like.new_tensor(graph.widths[np.append(mesh.link, 0), None])
    flux = Links.of(29 + 0 * lanes, 5 + 0 * lanes, 0.024 * lanes, 0.13 * lanes)
    solver = vsrx.Solver(flux, vsrx.Domain(graph.span, (0, 1)), second_order=0).on(mesh, DemandAndSupply(mesh))
    *cells, blocked = mesh.cell_of(
        np.array([graph.offsets[graph.numbers[name]] + x for name, x in (*STATIONS, INCIDENT[:2])])
    )
    u, rows = mesh.with_ghosts(0.006 * lanes[:-1], 1.0, 0.0), []
    for minute in range(MINUTES):
        demands = rng.poisson(60 * np.array(DEMANDS) * (0.7 + 0.3 * np.sin(np.pi * minute / MINUTES))) / 60
        given, sent, sums = (
            like.new_tensor([*SHARES, *demands])[:, None],
            torch.ones_like(lanes),
            like.new_zeros(2, len(cells)),
        )
        sent[blocked] = 0.35 if INCIDENT[2] <= minute < INCIDENT[3] else 1
        for _ in range(STEPS):
            u, through = solver.with_flux(flux.sending(sent)).advance(
                u, 60 / STEPS, lanes.new_zeros(len(lanes), 2), [given]
            )
            sums += torch.stack([u[cells, 0], through[cells, 0]]) / STEPS
        density, flow = sums.numpy()
        speeds, counts = (
            3.6 * flow / density * rng.normal(1, 0.02, len(cells)),
            (60 * flow + rng.normal(0, 1, len(cells))).round(),
        )
        rows += [
            (minute + 0.5, 60, *station, v, 60 * max(n, 1))
            for station, v, n in zip(STATIONS, speeds, counts, strict=True)
        ]
    return {
        "links": pd.DataFrame(LINKS, columns=["link", "from", "to", "length [m]", "lanes"]),
        "sensors": pd.DataFrame(
            rows, columns=["t [min]", "duration [s]", "link", "x [m]", "speed [km/h]", "flow [veh/h]"]
        ),
    }
