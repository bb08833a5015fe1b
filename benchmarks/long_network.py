"""Time and memory of `vsrx train road` on a day of a long freeway, with two stations a kilometre read each minute.

    python benchmarks/long_network.py FOLDER KILOMETRES [more flags for `vsrx train`]

Vehicles follow the cell-transmission model here, so this measures size, and `networks.py` accuracy.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch

import vsrx
from vsrx_traffic.network.cells import DemandAndSupply, Links

STEPS, LEAVING = 20, 0.1  # in a minute, and the share of traffic that each off-ramp takes
INCIDENT = 8 * 60, 8 * 60 + 12  # minutes, halfway along the road


def links_of(kilometres: int) -> pd.DataFrame:
    """Every 2.5 km has an off-ramp and an on-ramp."""
    rows = [("start", "origin", "a0", 1000, 3)]
    for k in range(round(kilometres / 2.5)):
        rows += [(f"under{k}", f"a{k}", f"b{k}", 600, 3), (f"main{k}", f"b{k}", f"a{k + 1}", 1900, 3)]
        rows += [(f"off{k}", f"a{k}", f"out{k}", 400, 1), (f"on{k}", f"in{k}", f"b{k}", 400, 1)]
    return pd.DataFrame(rows, columns=["link", "from", "to", "length [m]", "lanes"])


def readings_of(links: pd.DataFrame) -> pd.DataFrame:
    graph, rng = vsrx.Graph(tuple(vsrx.Link(*row) for row in links.to_numpy())), np.random.default_rng(0)
    kinds, mesh = links["link"].str.rstrip("0123456789"), vsrx.Mesh(graph, 100, like := torch.empty(0))
    places = kinds.map({"start": [50], "under": [350], "main": [450, 1550], "off": [150], "on": [150]})
    stations = links.assign(x=places).explode("x")
    cells = mesh.cell_of(graph.offsets[stations.index] + stations["x"].to_numpy(float))
    lanes = like.new_tensor(graph.widths)[np.append(mesh.link, 0), None]
    flux = Links.of(29 + 0 * lanes, 5 + 0 * lanes, 0.024 * lanes, 0.13 * lanes)
    solver = vsrx.Solver(flux, vsrx.Domain(graph.span, (0, 1)), second_order=0).on(mesh, DemandAndSupply(mesh))
    shares = kinds.map({"under": 1 - LEAVING, "off": LEAVING}).fillna(1)
    peaks = 1.45 * kinds.map({"start": 1, "on": LEAVING}).fillna(0)
    blocked = mesh.cell_of(graph.offsets[[graph.numbers[f"main{len(links) // 8}"]]] + 1350)
    u, faces, found = mesh.with_ghosts(0.001 * lanes[:-1], 1.0, 0.0), lanes.new_zeros(len(lanes), 2), []
    for minute in range(1440):
        demands = rng.poisson(60 * peaks * (0.1 + 0.9 * np.sin(np.pi * (minute - 120) / 660) ** 4)) / 60
        given, sent, sums = like.new_tensor([*shares, *demands])[:, None], torch.ones_like(lanes), 0
        sent[blocked] = 0.5 if INCIDENT[0] <= minute < INCIDENT[1] else 1
        for _ in range(STEPS):
            u, through = solver.with_flux(flux.sending(sent)).advance(u, 60 / STEPS, faces, [given])
            sums = sums + torch.stack([u[cells, 0], through[cells, 0]]).numpy() / STEPS
        counts = (60 * sums[1] + rng.normal(0, 1, len(cells)) * (sums[1] > 0.05)).round().clip(0)
        speeds = np.where(counts, 3.6 * sums[1] / (sums[0] + 1e-9) * rng.normal(1, 0.02, len(cells)), np.nan)
        where = {"t [min]": minute + 0.5, "duration [s]": 60, "link": stations["link"], "x [m]": stations["x"]}
        found.append(pd.DataFrame(where | {"speed [km/h]": speeds.round(1), "flow [veh/h]": 60 * counts}))
    return pd.concat(found)


if __name__ == "__main__":
    folder, links = Path(sys.argv[1]), links_of(int(sys.argv[2]))
    folder.mkdir(parents=True)
    links.to_csv(folder / "links.csv", index=False)
    readings_of(links).to_csv(folder / "sensors.csv", index=False)
    command = ["vsrx", "train", "road", "--data", "links.csv", "--data", "sensors.csv", "--out", "run", *sys.argv[3:]]
    start, peak, process = time.perf_counter(), 0, psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):  # one has just ended
            peak = max(peak, sum(own.memory_full_info().pss for own in [process, *process.children(recursive=True)]))
        time.sleep(1)
    print(
        f"{time.perf_counter() - start:.0f} s, {peak / 1e9:.2f} GB", (folder / "run/tables/incidents.csv").read_text()
    )
