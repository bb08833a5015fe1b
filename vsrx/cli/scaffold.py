"""`vsrx plugins new`: a package of one module, one entry point and one test."""

import re
from pathlib import Path
from string import Template

from vsrx.base.errors import InputError, nearest

KINDS = (
    "curriculum",
    "flux",
    "architecture",
    "optimiser",
    "residual",
    "estimator",
    "boundary",
    "reader",
    "application",
)


def scaffold(name: str, kind: str, out: Path | None) -> Path:
    from importlib.resources import files  # here, since every command imports this module for `KINDS`

    if kind not in KINDS:
        raise InputError(f"--kind cannot be {kind!r}. {nearest(kind, KINDS)}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(f"{name!r} cannot name a plugin. Use letters, digits and hyphens, and start with a letter.")
    words = re.split(r"[-_]", name)
    module = "_".join(["vsrx", *words]).lower()
    values = {"name": name, "module": module, "cls": "".join(word.capitalize() for word in [*words, kind])}
    folder = out or Path(f"vsrx-{name}")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    templates = {"pyproject.toml": "pyproject", f"{module}.py": kind, f"test_{module}.py": f"test_{kind}"}
    for target, template in templates.items():
        text = files(__package__).joinpath("templates", f"{template}.txt").read_text(encoding="utf-8")
        (folder / target).write_text(Template(text).substitute(values), encoding="utf-8")
    return folder
