"""The wheel holds the core, each plugin and each recipe, and nothing else."""

import sys
from pathlib import Path
from zipfile import ZipFile

root = Path(__file__).parents[1]
expected = {
    prefix + path.relative_to(root / folder).as_posix()
    for folder, prefix in {"vsrx": "vsrx/", "plugins": "", "recipes": "vsrx/recipe/shipped/"}.items()
    for path in (root / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}
found = {name for name in ZipFile(sys.argv[1]).namelist() if ".dist-info/" not in name}
if found != expected:
    sys.exit(f"missing from the wheel: {sorted(expected - found)}; not wanted in it: {sorted(found - expected)}")
