"""Time vsrx beside its peers, in one run on a quiet machine. Needs the `bench` extra.

python benchmarks/speed.py [steps] [soap] [devices] [commands] [sizes] [workers]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
import torch

import vsrx
from vsrx.base.process import own_environment
from vsrx.estimators.pinn.loop import Loop
from vsrx.estimators.pinn.soap import BatchedSoap
from vsrx.problem.workspace import Workspace
from vsrx.runs.processes import ONE_THREAD

SCRATCH: Path


def timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(steppers: dict[str, peers.Stepper], steps: int, rounds: int = 3) -> dict[str, float]:
    """Median milliseconds a step, taking turns so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(rounds):
        for name, step in steppers.items():
            times[name].append(timed(lambda step=step: float([step() for _ in range(steps)][-1])) / steps * 1000)
    return {name: statistics.median(values) for name, values in times.items()}


def vsrx_loop(name: str, **changes: Any) -> tuple[Loop, peers.Stepper]:
    recipe = vsrx.load_recipe(name, changes)
    loop = recipe.build_estimator().loop(Workspace(Path(tempfile.mkdtemp(dir=SCRATCH))), vsrx.load_problem(recipe))
    loop.begin()

    def step() -> torch.Tensor:
        loop.advance()
        return loop.fit.last.loss

    return loop, step


def steps() -> None:
    """A step of the paper's network: 10,000 collocation and 1,302 data points, float32, Adam."""
    compiled = {"train.compile": True}  # which `auto` is not on a GPU
    loop, plain = vsrx_loop("paper/baseline", **compiled)
    task = peers.Task.of(loop.fit)
    # At equal points: every stack is active, and RAR scores its candidates but adds a single anchor.
    everything = {"curricula.causality": {"unlock": False, "patience": 10**6}, "curricula.rar.add": 1}
    steppers = {
        "vsrx": plain,
        "vsrx, uncompiled": vsrx_loop("paper/baseline", **{"train.compile": False})[1],
        "vsrx with PD, causality and RAR": vsrx_loop("paper/causal-adaptive-pd", **everything | compiled)[1],
        "JAX": peers.in_jax(task),
        "nested autograd": peers.nested_autograd(task),
    } | ({"DeepXDE": peers.in_deepxde(task)} if task.device.type == "cpu" else {})
    for name, step in steppers.items():
        first: list[float] = []
        warming = timed(lambda step=step, first=first: first.append(float(step())))
        print(f"  {name:34} first loss {first[0]:.6f}, after {warming:.1f} s")
    times = race(steppers, 10 if task.device.type == "cpu" else 100)
    for name, ms in times.items():
        print(f"  {name:34} {ms:7.2f} ms  {ms / times['vsrx']:5.2f} x vsrx")


def soap() -> None:
    """An optimiser step on the default network."""
    from pytorch_optimizer import SOAP

    def stepper(make: Callable[[list[torch.Tensor]], torch.optim.Optimizer]) -> peers.Stepper:
        parameters = [p for p in vsrx.StackedNetwork(vsrx.Domain((0, 1), (0, 1))).parameters() if p.ndim]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        optimiser = make(parameters)
        return lambda: optimiser.step() or 0

    own, other = stepper(lambda p: BatchedSoap(p, 5e-3, (0.9, 0.95), 10)), stepper(lambda p: SOAP(p, 5e-3, (0.9, 0.95)))
    for name, ms in race({"vsrx": own, "pytorch-optimizer": other}, 50).items():
        print(f"  {name:34} {ms:7.2f} ms")


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of a fresh Python process."""
    peak = "open('/proc/self/status').read().split('VmHWM:')[1].split()[0]"
    report = f"import atexit; atexit.register(lambda: print({peak}))\n"
    code = arguments[1] if arguments[0] == "-c" else "import vsrx.cli; vsrx.cli.main()"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", report + str(code), *map(str, arguments)], capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024


def devices() -> None:
    """Whole runs on the GPU, one at a time, while each also runs on the CPU: seconds, those in training, and L2."""
    if not torch.cuda.is_available():
        return
    one, inside = ["members=1"], ["members=1", "scenario.sensors.initial=0"]
    grid = ["scenario.sensors.ends=false", "scenario.sensors.detectors=99", "scenario.sensors.times=100"]
    sparse = ["scenario.sensors.detectors=9", "scenario.sensors.noise=0.02"]
    work = {
        "lwr": ("lwr", []),
        "lwr, strong residual": ("lwr", [*one, "residual.name=strong", "train.steps=3200"]),
        "lwr, a dense grid": ("lwr", [*inside, *grid, "train.steps=1000"]),
        "lwr, rehearsal": ("lwr", [*inside, *sparse]),
        "lwr, 4D-Var": ("lwr", [*inside, *sparse, "estimator=4d-var"]),
        "road": ("road", []),
    }

    placed = {"cpu": ["train.device=cpu"], "cuda": ["train.device=cuda", "train.compile=true"]}

    def train(name: str, device: str) -> None:
        (recipe, changes), out = work[name], SCRATCH / f"{name} on {device}"
        options = [part for change in (*changes, *placed[device]) for part in ("--set", change)]
        seconds, _ = command("train", recipe, "--out", out, *options)
        metrics = vsrx.Run(out).metrics
        error = 100 * next(iter(metrics["truth"].values()))["rel_l2"]
        print(f"  {name:24} {device:4} {seconds:6.1f} s {metrics['training_seconds']:6.1f} s {error:6.2f}", flush=True)

    with own_environment(), ThreadPoolExecutor(len(work)) as pool:
        os.environ.update(ONE_THREAD, LOKY_MAX_CPU_COUNT="2")
        on_cpu = pool.map(partial(train, device="cpu"), work)
        for name in work:
            train(name, "cuda")
        list(on_cpu)


def commands() -> None:
    """Whole commands, from a cold start (Linux)."""
    run = vsrx.train("lwr", out=SCRATCH / "run", set={"train.steps": 1}, report=False)
    points, networks = torch.rand(10**6, 2), [run.estimate(0, m).network for m in range(run.manifest.members)]
    with torch.no_grad():
        forward = timed(lambda: [network.stacks(part) for network in networks for part in points.split(4096)])
    rows = pd.DataFrame(points.numpy() * [5, 2], columns=["x", "t"]).to_csv(
        index=False, header=False, float_format="%.6f"
    )
    print(f"  {'forward pass of a million points':34} {forward:7.2f} s")
    work: dict[str, tuple[object, ...]] = {
        "import torch": ("-c", "import torch"),
        "vsrx --help": ("--help",),
        "vsrx plugins": ("plugins",),
    }
    for millions in (1, 10):
        (path := SCRATCH / f"{millions}.csv").write_text("x,t\n" + rows * millions)
        work[f"vsrx predict, {millions} million points"] = (
            "predict",
            run.folder,
            path,
            "--out",
            SCRATCH / "answers.csv",
        )
    for name, arguments in work.items():
        seconds, megabytes = min(command(*arguments) for _ in range(1 if "10" in name else 3))
        print(f"  {name:34} {seconds:7.2f} s  {megabytes:5.0f} MB")


def sizes() -> None:
    """Everything else, at its usual size and at ten times that."""

    def reading(times: int) -> float:
        t, x = np.arange(480 * times).repeat(200) * 30, np.tile(np.arange(50).repeat(4) * 500, 480 * times)
        table = pd.DataFrame(
            {
                "t [s]": t,
                "x [m]": x,
                "lane": np.tile([1, 2, 3, 4], 24_000 * times),
                "speed [km/h]": 90.5,
                "flow [veh/h]": 1200,
            }
        )
        table.to_csv(path := SCRATCH / "lanes.csv", index=False)
        return timed(lambda: vsrx.inspect("road", path))

    def report(times: int) -> float:
        run = vsrx.train(
            "lwr",
            out=SCRATCH / f"report-{times}",
            set={"train.steps": 1, "scenario.grid": [401 * times, 500]},
            report=False,
        )
        return timed(run.report)

    def road(times: int) -> float:
        table = vsrx.simulate("road")[1]
        record = pd.concat([table.assign(**{"t [min]": table["t [min]"] + 45 * k}) for k in range(times)])
        return timed(lambda: vsrx.train("road", record, out=SCRATCH / f"road-{times}"))

    def system(times: int) -> float:
        changes = {"train.steps": 200, "domain.t": [0, 0.2 * times]}
        return timed(lambda: vsrx.train("fluxes/sod", out=SCRATCH / f"sod-{times}", set=changes, report=False))

    work: dict[str, Callable[[int], float]] = {
        "inspect 96,000 lane readings": reading,
        "simulate lwr, 401 x 500": lambda times: timed(
            lambda: vsrx.simulate("lwr", set={"scenario.grid": [401 * times, 500]})
        ),
        "simulate burgers, 4,000 cells": lambda times: timed(
            lambda: vsrx.simulate("fluxes/burgers", set={"domain.t": [0, 0.5 * times]})
        ),
        "report of lwr": report,
        "200 steps of Sod's tube to t = 0.2": system,
        "train road, 810 readings": road,
    }
    for name, measure in work.items():
        print(f"  {name:34} {measure(1):7.1f} s  {measure(10):7.1f} s", flush=True)


def workers() -> None:
    """A study of four short runs on a Dask cluster of one worker, and of two."""
    from distributed import LocalCluster

    design = {"seeds": [0, 1, 2, 3], "budget": {"steps": 300}, "set": {"members": 1}}
    for count in (1, 2):
        with LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
            address, out = cluster.scheduler_address, SCRATCH / f"study-{count}"
            print(f"  {count} {timed(partial(vsrx.study, design, out=out, scheduler=address)):7.1f} s")


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of a GPU's memory
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{os.cpu_count()} cores, torch {torch.__version__}, {gpu}")
    parts = {part.__name__: part for part in (steps, soap, devices, commands, sizes, workers)}
    with tempfile.TemporaryDirectory() as scratch:
        SCRATCH = Path(scratch)
        for chosen in sys.argv[1:] or parts:
            print(parts[chosen].__doc__, flush=True)
            parts[chosen]()
