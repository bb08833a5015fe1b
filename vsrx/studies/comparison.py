"""A study's results: medians, ranges and paired differences, as tables and the paper's box plots."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from vsrx.base.components import Section
from vsrx.base.files import replacing, write
from vsrx.reports.tables import as_csv, as_text

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


@dataclass(frozen=True)
class Comparison:
    runs: pd.DataFrame  # a row for each run, the baseline's first
    folder: Path

    @property
    def failures(self) -> pd.DataFrame:
        return self.runs.reindex(columns=["variant", "case", "seed", "error"]).dropna()

    @property
    def scored(self) -> pd.DataFrame:
        return self.runs.drop(self.failures.index)

    def summary(self) -> pd.DataFrame:
        """Relative L2 errors in percent. A difference is the mean over the cases and seeds shared with the baseline,
        with Student's 95% interval; it is negative where the variant is better."""
        if self.scored.empty:
            return pd.DataFrame()
        errors = self.scored.pivot(index=["case", "seed"], columns="variant", values="rel_l2") * 100
        baseline, rows = self.runs["variant"].iloc[0], []
        for variant, runs in self.scored.groupby("variant", sort=False):
            own = errors[variant].dropna()
            row = {"variant": variant, "runs": len(own), "median L2 [%]": own.median()} | dict(own.agg(["min", "max"]))
            gaps = (own - errors[baseline]).dropna() if variant != baseline and baseline in errors else own[:0]
            half = stats.t.ppf(0.975, len(gaps) - 1) * gaps.sem() if len(gaps) > 1 else np.nan
            row |= {"difference": gaps.mean(), "95% from": gaps.mean() - half, "95% to": gaps.mean() + half}
            row["median L1 [%]"] = 100 * runs["rel_l1"].median()
            rows.append(row | runs[["steps", "seconds"]].median().to_dict())
        return pd.DataFrame(rows)

    def sections(self) -> list[Section]:
        text = f"Differences are paired by case and seed, against {self.runs['variant'].iloc[0]}."
        failed = [Section("Failed runs", tables={"failures": self.failures})] if len(self.failures) else []
        return [Section("Errors against the truth", text, {"summary": self.summary()}), *failed]

    def box_plots(self) -> Figure:
        """Each run's relative error, and the pointwise squared errors of a variant's runs (the paper's Fig. 1)."""
        groups = self.scored.groupby("variant", sort=False)
        figure = Figure(figsize=(10, 1.2 + 0.45 * groups.ngroups), layout="constrained")
        whole, pointwise = figure.subplots(1, 2, sharey=True)
        places = -np.arange(groups.ngroups)
        whole.boxplot([100 * runs["rel_l2"] for _, runs in groups], positions=places, orientation="horizontal")
        squares = [np.concatenate(runs["squares"].tolist()) for _, runs in groups]
        pointwise.boxplot(squares, positions=places, orientation="horizontal", whis=(5, 95), showfliers=False)
        whole.set_yticks(places, [str(name) for name, _ in groups], parse_math=False)
        whole.set(xlabel="relative L2 error of a run [%]")
        pointwise.set(xlabel="pointwise squared error (whiskers at 5% and 95%)", xscale="log")
        return figure

    def latex(self) -> str:
        summary = self.summary()

        def line(cells: tuple[object, ...]) -> str:
            escaped = (re.sub(r"[\\~^&%$#_{}]", lambda m: LATEX.get(m[0], "\\" + m[0]), as_text(c)) for c in cells)
            return "{}" + " & ".join(escaped) + r" \\"

        body = [line(tuple(summary)), r"\hline", *map(line, summary.itertuples(index=False))]
        return "\n".join([rf"\begin{{tabular}}{{l{'r' * (summary.shape[1] - 1)}}}", *body, r"\end{tabular}", ""])

    def write(self) -> None:
        write(self.folder / "runs.csv", as_csv(self.runs.drop(columns="squares", errors="ignore")))
        if self.scored.empty:
            return
        write(self.folder / "summary.csv", as_csv(self.summary()))
        write(self.folder / "summary.tex", self.latex())
        figure = self.box_plots()
        for kind in ("pdf", "png"):
            with replacing(self.folder / f"errors.{kind}") as draft:
                figure.savefig(draft, format=kind, dpi=130)
