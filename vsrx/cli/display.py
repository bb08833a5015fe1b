"""What the terminal shows. Text from files and plugins is never read as markup."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from vsrx.api import Run
    from vsrx.base.components import Section

PLAIN_EVERY = 5.0  # seconds between lines, away from a terminal
SETTLING = 3.0  # seconds of progress on which the first estimate of the time left rests


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


class Progress:
    """A live panel on a terminal, and a plain line every few seconds elsewhere. Call it with each event."""

    def __init__(self) -> None:
        self.console = _console(stderr=True)
        self.live = Live(console=self.console, transient=True, refresh_per_second=2)
        self.folder: str | None = None
        self.note = ""
        self.row: dict[str, Any] = {}
        self.since: tuple[float, float] | None = None  # when progress was first seen, and how much
        self.printed = time.monotonic()

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()

    def __call__(self, event: Mapping[str, Any]) -> None:
        if "folder" in event:
            self.folder = event["folder"]
            show_sections([event["section"]], self.console)
            return
        if (note := event.get("note")) and note != self.note:
            self.note = note
            self.console.print(note)
        now = time.monotonic()
        if event["label"] != self.row.get("label"):
            self.since, self.row = None, {}
        row = self.row = self.row | dict(event)
        share, left = row["progress"], "?"
        if share and not self.since:  # starting workers and compiling say nothing of the pace
            self.since = now, share
        if self.since and now - self.since[0] >= SETTLING and share > self.since[1]:
            left = str(timedelta(seconds=round((now - self.since[0]) * (1 - share) / (share - self.since[1]))))
        parts = [f"{row['label']} {row['done']}/{row['jobs']}"] * (row["jobs"] > 1)
        if {"step", "loss", "active", "stacks"} <= row.keys():
            parts += [f"step {row['step']}", f"loss {row['loss']:.3e}", f"stacks {row['active']}/{row['stacks']}"]
        line = "  ".join([*parts, f"left {left}"])
        terms = ("data", "physics", "multiplier")
        stacks = [[row[f"{term}/{i}"] for term in terms] for i in range(row.get("active", 0)) if f"data/{i}" in row]
        if self.console.is_terminal:
            table = Table("stack", "data loss", "physics loss", "multiplier", box=box.SIMPLE)
            for i, values in enumerate(stacks):
                table.add_row(str(i), *(f"{value:.3g}" for value in values))
            self.live.update(Group(Text(line), ProgressBar(1, share, width=60), table if stacks else ""))
        elif share and now - self.printed >= PLAIN_EVERY:
            self.printed = now
            multipliers = " ".join(f"{values[2]:.3g}" for values in stacks)
            self.console.print(f"{line}  multipliers {multipliers}" if stacks else line)


def summary(run: Run) -> str:
    from vsrx.reports.metrics import held_out_sentences, peer_sentence
    from vsrx.reports.parameters import spelt

    metrics, lines = run.metrics, list[str]()
    warnings = [f"WARNING: {warning}" for warning in metrics["warnings"]]
    for name, score in metrics.get("truth", {}).items():
        relative = f"relative L2 {score['rel_l2']:.2%}, L1 {score['rel_l1']:.2%}"
        absolute = f"RMSE {score['rmse']:.3g} {run.frame.units.get(name, '')}"  # where the truth is next to nothing
        lines.append(f"Error of {name} against the truth: {relative if score['rel_l2'] < 1 else absolute.strip()}")
    if "held_out" in metrics:
        lines += held_out_sentences(metrics)
    if not lines:
        misfits = ", ".join(f"{name} {score['rel_l2']:.2%}" for name, score in metrics["sensors"].items())
        lines.append(f"Misfit at the training sensors: {misfits}. The error between them is unknown.")
    lines += [*metrics["notes"], *([peer_sentence(metrics)] if "peer" in metrics else [])]
    for name, learned in metrics["parameters"].items():
        if "low" in learned or not isinstance(learned["value"], list):
            lines.append(f"{name}: {spelt(learned)}")
    return "\n".join([*warnings, *lines, f"Report: {run.folder / 'report.html'}"])


def show_sections(sections: Sequence[Section], console: Console | None = None) -> None:
    from vsrx.reports.tables import as_text, printable

    console = console or _console()
    for section in sections:
        for warning in section.warnings:
            console.print(printable(f"WARNING: {warning}"))
        if section.text or section.tables:
            console.print(Text(section.title, "bold"), printable(section.text), sep="\n")
        for frame in section.tables.values():
            table = Table(box=box.SIMPLE)
            for header in frame:
                table.add_column(Text(as_text(header)), overflow="fold")
            for row in frame.itertuples(index=False):
                table.add_row(*(Text(as_text(cell)) for cell in row))
            console.print(table)


def show_plugins(found: Mapping[str, Any]) -> None:
    console, table = _console(), Table(box=box.SIMPLE)
    for header in ("kind", "name", "package", "hooks", "options"):
        table.add_column(header, overflow="fold", no_wrap=header in ("kind", "name"))
    for item in sorted(found["components"], key=lambda item: item["kind"]):
        package = f"{item['package']} {item['version']}"
        cells = item["kind"], item["name"], package, ", ".join(item["hooks"]), ", ".join(item["options"])
        table.add_row(*map(Text, cells))
    console.print(table)
    for fault in found["faults"]:
        console.print(Text(fault, "red"))
