"""`road` on freeways that SUMO simulates car by car, beside adaptive smoothing that is tuned on the truth.

    python benchmarks/networks.py FOLDER [CASE...]

Each case is simulated into the folder once. A link is a row of edges of 100 m, whose means over 30 s are the truth.
"""

import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import sumo

import vsrx

CELL, FRAME = 100, 30  # metres and seconds
QUANTITIES = ["speed [km/h]", "density [veh/km]"]
PLAIN = {"validation.folds": 0, "validation.peer": False}
SMOOTHINGS = [
    {
        "estimator.free_wave": f"{free} km/h",
        "estimator.congested_wave": f"{wave} km/h",
        "estimator.threshold": f"{v} km/h",
    }
    for free, wave, v in product((80, 110), (12, 20), (50, 70))
]


@dataclass(frozen=True)
class Case:
    seed: int
    junctions: int  # each an off-ramp and then an on-ramp
    lanes: int
    peak: float  # veh/h in each lane
    minutes: int = 80
    incident: bool = True  # a car stands in one lane for ten minutes
    drop: bool = False  # the last link has a lane fewer


CASES = {
    "two-lanes": Case(1, 1, 2, 1450),
    "three-lanes": Case(2, 2, 3, 1500),
    "lane-drop": Case(3, 2, 3, 1400, drop=True),
    "four-lanes": Case(4, 1, 4, 1650),
    "long": Case(5, 3, 3, 1550),
    "quiet-day": Case(6, 2, 3, 1400, minutes=1440, incident=False, drop=True),
}


def links_of(case: Case, rng: np.random.Generator) -> pd.DataFrame:
    main = [(f"m{k}", f"n{k}", f"n{k + 1}") for k in range(2 * case.junctions + 1 + case.drop)]
    cells = [rng.integers(5, 9) if k % 2 and k < 2 * case.junctions else rng.integers(14, 26) for k in range(len(main))]
    rows = [(*link, CELL * count, case.lanes) for link, count in zip(main, cells, strict=True)]
    rows[-1] = (*rows[-1][:4], case.lanes - case.drop)
    for k in range(case.junctions):
        rows += [(f"off{k}", f"n{2 * k + 1}", f"out{k}", 400, 1), (f"on{k}", f"in{k}", f"n{2 * k + 2}", 400, 1)]
    return pd.DataFrame(rows, columns=["link", "from", "to", "length [m]", "lanes"]).set_index("link")


def stations_of(links: pd.DataFrame, rng: np.random.Generator) -> list[tuple[str, int]]:
    """By link and cell: near both ends of the road, on each ramp, and on each long link."""
    cells, main = links["length [m]"] // CELL, [name for name in links.index if name[0] == "m"]
    between = [(name, int(rng.integers(3, cells[name] - 3))) for name in main[1:-1] if cells[name] > 10]
    ramps = [(name, 2 * name.startswith("off")) for name in links.index if name[0] == "o"]
    return [(main[0], 0), (main[0], cells[main[0]] - 4), *between, (main[-1], cells[main[-1]] - 1), *ramps]


def road_xml(links: pd.DataFrame) -> dict[str, list[str]]:
    """Nodes and edges. Ramps lie to the right, and lanes that join take turns."""
    main = links[links.index.str[0] == "m"]
    at = {f"n{k}": np.array([x, 0.0]) for k, x in enumerate([0, *main["length [m]"].cumsum()])}
    for name, link in links.drop(main.index).iterrows():
        own, other, side = (link["to"], link["from"], 1) if name.startswith("off") else (link["from"], link["to"], -1)
        at[own] = at[other] + [390 * side, -90]
    joined = {*links.loc[links.index.str.startswith("on"), "to"], *main["from"][main["lanes"].diff() < 0]}
    edges = []
    for name, link in links.iterrows():
        count = link["length [m]"] // CELL
        at |= {
            f"{name}.{k}": at[link["from"]] + k / count * (at[link["to"]] - at[link["from"]]) for k in range(1, count)
        }
        size = f'numLanes="{link["lanes"]}" length="{CELL}" speed="{30 if name in main.index else 20}"'
        ends = pairwise([link["from"], *(f"{name}.{k}" for k in range(1, count)), link["to"]])
        edges += [f'<edge id="{name}:{k}" from="{a}" to="{b}" {size}/>' for k, (a, b) in enumerate(ends)]
    kinds = {name: "zipper" if name in joined else "priority" for name in at}
    return {
        "nodes": [f'<node id="{n}" x="{x}" y="{y}" type="{kinds[n]}"/>' for n, (x, y) in at.items()],
        "edges": edges,
    }


def traffic_xml(case: Case, links: pd.DataFrame, rng: np.random.Generator) -> list[str]:
    """Random arrivals that rise and fall, twice in a day. A tenth leave at each off-ramp, and as many join."""
    last = {name: f"{name}:{length // CELL - 1}" for name, length in links["length [m]"].items()}
    main, found = [name for name in last if name[0] == "m"], ['<vType id="DEFAULT_VEHTYPE" speedDev="0.08"/>']
    for minute in range(0, case.minutes, 10):
        phase = np.sin(np.pi * minute / min(case.minutes, 720))
        rate = case.peak * case.lanes / 3600 * (0.1 + 0.9 * phase**4 if case.minutes > 720 else 0.65 + 0.35 * phase)
        for k, origin in enumerate(["m0", *(f"on{k}" for k in range(case.junctions))]):
            left = rate * (rng.uniform(0.07, 0.13) if k else 1)
            for goal in [*(f"off{j}" for j in range(k, case.junctions)), main[-1]]:
                left -= (own := left * (1 if goal == main[-1] else rng.uniform(0.07, 0.13)))
                found.append(
                    f'<flow id="{minute}{origin}{goal}" begin="{60 * minute}" end="{60 * minute + 600}"'
                    f' period="exp({own})" from="{origin}:0" to="{last[goal]}" departLane="free" departSpeed="avg"/>'
                )
        if case.incident and minute == 30:
            link = main[2]
            edge = f"{link}:{rng.integers(3, links.loc[link, 'length [m]'] // CELL - 3)}"
            stop = f'<stop lane="{edge}_0" endPos="50" duration="600"/>'
            found.append(f'<trip id="stalled" depart="1800" from="m0:0" to="{last[main[-1]]}">{stop}</trip>')
    return found


def simulate(case: Case, folder: Path) -> None:
    rng = np.random.default_rng(case.seed)
    links = links_of(case, rng)
    loops = [
        f'<inductionLoop id="{name}:{CELL * k + 50}:{lane}" lane="{name}:{k}_{lane}" pos="50"'
        ' period="60" file="loops.xml"/>'
        for name, k in stations_of(links, rng)
        for lane in range(links.loc[name, "lanes"])
    ]
    loops.append(f'<edgeData id="truth" period="{FRAME}" file="means.xml" writeAttributes="speed density"/>')
    folder.mkdir(parents=True, exist_ok=True)
    for name, parts in (road_xml(links) | {"routes": traffic_xml(case, links, rng), "additional": loops}).items():
        (folder / f"{name}.xml").write_text(f"<{name}>{''.join(parts)}</{name}>")
    for program, arguments in {
        "netconvert": "-n nodes.xml -e edges.xml -o net.xml --no-internal-links",
        "sumo": f"-n net.xml -r routes.xml -a additional.xml -e {60 * case.minutes} --seed {case.seed}",
    }.items():
        subprocess.run(
            [Path(sumo.SUMO_HOME, "bin", program), *arguments.split()], cwd=folder, check=True, capture_output=True
        )

    read = pd.read_xml(folder / "loops.xml", xpath=".//interval", parser="etree")
    read[["link", "x [m]"]] = read["id"].str.split(":", expand=True)[[0, 1]]
    read = read.assign(pace=read["flow"] / (3.6 * read["harmonicMeanSpeed"]), **{"t [s]": read["begin"] + 30})
    sums = read.groupby(["t [s]", "link", "x [m]"])[["flow", "pace"]].sum()
    columns = {"duration [s]": 60, "speed [km/h]": sums["flow"] / sums["pace"], "flow [veh/h]": sums["flow"]}
    pd.DataFrame(columns).to_csv(folder / "sensors.csv")
    links.to_csv(folder / "links.csv")
    means = pd.read_xml(folder / "means.xml", xpath=".//edge", parser="etree")
    link, cell = means["id"].str.split(":", expand=True).T.to_numpy()
    where = {
        "t [s]": FRAME * (means.groupby("id").cumcount() + 0.5),
        "link": link,
        "x [m]": CELL * (cell.astype(int) + 0.5),
    }
    values = dict(zip(QUANTITIES, [3.6 * means["speed"], means["density"].fillna(0)], strict=True))
    pd.DataFrame(where | values).to_csv(folder / "truth.csv", index=False)


def errors(run: vsrx.Run, truth: pd.DataFrame) -> pd.Series:
    """Relative L2, in percent."""
    found = run.predict(truth.drop(columns=QUANTITIES)).to_dataframe()
    found = found[["speed", "density"]].set_axis(QUANTITIES, axis=1)
    return 100 * ((found - truth[QUANTITIES]).pow(2).sum() / truth[QUANTITIES].pow(2).sum()) ** 0.5


def compare(folder: Path) -> None:
    tables, truth = [folder / "links.csv", folder / "sensors.csv"], pd.read_csv(folder / "truth.csv")
    start = time.perf_counter()
    run = vsrx.train("road", tables, out=folder / "run")
    seconds, own = time.perf_counter() - start, errors(run, truth)
    smooth = partial(vsrx.train, "road/adaptive-smoothing", tables, report=False)
    with TemporaryDirectory() as scratch:
        peers = [smooth(out=Path(scratch, str(k)), set=PLAIN | changes) for k, changes in enumerate(SMOOTHINGS)]
        best = pd.concat([errors(peer, truth) for peer in peers], axis=1).min(axis=1)
    band = run.predict(truth.drop(columns=QUANTITIES)).to_dataframe()
    inside = truth[QUANTITIES[0]].between(band["speed low"], band["speed high"])
    print(f"{folder.name}: {own.round(1).tolist()} against {best.round(1).tolist()}, {seconds:.0f} s", end=", ")
    print(
        f"band {inside[truth[QUANTITIES[0]].notna()].mean():.1%}\n{(folder / 'run/tables/incidents.csv').read_text()}"
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        if not Path(sys.argv[1], name, "truth.csv").exists():
            simulate(CASES[name], Path(sys.argv[1], name))
        compare(Path(sys.argv[1], name))
