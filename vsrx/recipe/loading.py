"""Read a recipe, apply changes to it, and refuse what is not valid. Nothing in a recipe is run as code."""

import copy
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vsrx.base.components import Component
from vsrx.base.errors import InputError, nearest
from vsrx.base.registry import build, choice_of, registry
from vsrx.base.validation import explained
from vsrx.geometry.domain import Domain
from vsrx.geometry.shapes import PRIMITIVES
from vsrx.laws.profiles import profile_form, sampled
from vsrx.recipe.formats import upgraded
from vsrx.recipe.settings import MANY, OFFERED, ONE, Recipe
from vsrx.recipe.space import settle_conditions, settle_geometry

RecipeLike = Recipe | Mapping[str, Any] | str | Path
Changes = Mapping[str, Any] | Iterable[tuple[str, Any]] | None
PROFILES = ("initial", "scenario.initial", "scenario.left", "scenario.right")


def shipped() -> dict[str, Path]:
    """The recipes that come with vsrx, by name. A checkout keeps them at its top level."""
    here = Path(__file__).parent
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "recipes"
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.toml"))}


def locate(name: str | Path, folder: Path = Path()) -> Path:
    if (folder / name).is_file():
        return folder / name
    known = shipped()
    short = Path(name).as_posix().removeprefix("recipes/").removesuffix(".toml")
    if str(name) in known or (Path(name).parts[:1] == ("recipes",) and short in known):
        return known[short]
    raise InputError(f"no recipe file or shipped recipe is called {str(name)!r}. {nearest(short, known)}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path}: {error}") from None


def parse_change(text: str) -> tuple[str, Any]:
    """KEY=VALUE with a TOML value. A bare word is text, since shells eat quotes."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes KEY=VALUE, such as train.steps=1000, not {text!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError as error:
        if value.strip()[:1] in "[{\"'":
            raise InputError(f"--set {key}: {value!r} is not a TOML value ({error})") from None
        return key.strip(), value.strip()


def pairs(changes: Changes) -> list[tuple[str, Any]]:
    return list(changes.items()) if isinstance(changes, Mapping) else list(changes or ())


def load_recipe(source: RecipeLike, changes: Changes = (), *, own_data: bool = True) -> Recipe:
    """A validated recipe with every default filled in. Without `own_data`, its scenario, data and extent go."""
    return validated(merged(source, changes, own_data))


def merged(source: RecipeLike, changes: Changes, own_data: bool) -> dict[str, Any]:
    """A recipe's tables after its bases and the changes. Stated boundaries keep the ends that they stand at."""
    if isinstance(source, Recipe):
        raw = source.plain()
    elif isinstance(source, Mapping):
        raw = _inherit(copy.deepcopy(dict(source)), Path(), ())
    else:
        raw = _read(locate(source), ())
    if not own_data:
        if isinstance(scenario := raw.get("scenario"), dict) and not scenario.get("initial"):
            raw.pop("initial", None)  # which was the scenario's
        for path in ("scenario", "truth", "domain.t", "data.files", *["domain.x"] * (not raw.get("boundaries"))):
            table, _, key = path.rpartition(".")
            if isinstance(holder := raw.get(table) if table else raw, dict):
                holder.pop(key, None)
    for key, value in pairs(changes):
        if isinstance(raw.get("on_graph"), dict):  # a user's own change has the last word
            raw["on_graph"].pop(key, None)
        for part in reversed(key.split(".")):
            value = {part: value}
        raw = _merge(raw, _normalised(value, Path()))
    return raw


def validated(raw: dict[str, Any], domain: Callable[[Recipe], Domain] | None = None) -> Recipe:
    """Python functions become tables over the recipe's extent. `domain` finds that from a recipe without them."""
    if not _has_functions(raw):
        return _validate(raw)
    plain = _validate(_replaced(raw, lambda function, path: 1.0))
    spans: dict[str, Any] = {"own": plain.domain, "si": domain(plain) if domain else plain.domain}

    def table(function: Callable[..., Any], path: tuple[str, ...]) -> dict[str, list[float]]:
        extent = spans["own" if path[0] == "scenario" and path[1] != "flux" else "si"]
        in_time = path[0] == "boundaries" or bool({"left", "right"} & set(path))
        if plain.domain.region and not in_time:
            return sampled(function, *plain.domain.region.spans)
        if not (span := extent.t if in_time else extent.x):
            raise InputError(f"{'.'.join(path)} is a function, which needs the recipe to have a domain")
        return sampled(function, span)

    return _validate(_replaced(raw, table))


def _has_functions(value: Any) -> bool:
    return any(map(_has_functions, value.values())) if isinstance(value, Mapping) else callable(value)


def _replaced(value: Any, by: Callable[..., Any], path: tuple[str, ...] = ()) -> Any:
    if isinstance(value, Mapping):
        return {key: _replaced(inner, by, (*path, key)) for key, inner in value.items()}
    return by(value, path) if callable(value) else value


def as_change(component: Component) -> tuple[str, dict[str, Any]]:
    """The change to a recipe that chooses this instance's class and options."""
    keys = [key for key, kind in {**ONE, **MANY}.items() if kind == getattr(component, "kind", None)]
    if not (keys and isinstance(component, Component)):
        raise InputError(f"plugins: {component!r} is not an instance of a vsrx.Flux or of another component")
    table = _own(choice_of(component), component.kind)
    return (f"{keys[0]}.{table.pop('name')}", table) if keys[0] in MANY else (keys[0], table)


def candidates(recipe: Recipe) -> list[tuple[dict[str, Any], Recipe]]:
    """Each set of changes for validation to try, with its recipe. Changes that the estimator ignores make no other."""
    found: dict[str, tuple[dict[str, Any], Recipe]] = {}
    for changes in recipe.validation.candidates or [{}]:
        changed = load_recipe(recipe, [("validation.candidates", []), *changes.items()])
        found.setdefault(_method(changed), ({} if _method(changed) == _method(recipe) else changes, changed))
    return list(found.values())


def members(recipe: Recipe) -> int:
    return 1 if _method(recipe) == _method(recipe.member(1)) else recipe.members


def _method(recipe: Recipe) -> str:
    return repr((recipe.flux, choice_of(recipe.build_estimator())))


def _own(table: dict[str, Any], kind: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if kind != "estimator" or key not in OFFERED}


def _read(path: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in seen:
        raise InputError(f"{path} is its own base")
    raw = upgraded(read_toml(path)) if path.with_name("run.json").exists() else read_toml(path)  # a run folder's own
    return _inherit(raw, path.parent, (*seen, path.resolve()))


def _inherit(raw: dict[str, Any], folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    raw = _normalised(raw, folder)
    if "base" not in raw:
        return raw
    base = _read(locate(str(raw.pop("base")), folder), seen)
    with suppress(KeyError, TypeError):  # a start that is given in other quantities belongs to another scenario
        if set(raw["scenario"]["initial"]) - set(base["scenario"]["initial"]):
            del base["scenario"]
    with suppress(KeyError, TypeError):  # or to another law
        if set(raw["initial"]).isdisjoint(base["initial"]) and "flux" in raw:
            del base["initial"]
    if isinstance(raw.get("data"), dict) and raw["data"].get("files"):
        base.pop("scenario", None)
        gone = ("t",) if base.get("boundaries") else ("t", "x")
        base["domain"] = {key: value for key, value in base.get("domain", {}).items() if key not in gone}
    return _merge(base, raw)


def _normalised(raw: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With absolute paths, and a table for each component that is only named."""
    raw |= {key: {"name": raw[key]} for key in ONE if isinstance(raw.get(key), str)}
    for side, choice in list(raw["boundaries"].items()) if isinstance(raw.get("boundaries"), dict) else ():
        if isinstance(choice, str) or (isinstance(choice, Mapping) and not {"name", "values"} & set(choice)):
            raw["boundaries"][side] = (
                {"name": choice} if isinstance(choice, str) else {"name": "given", "values": choice}
            )
    data = raw.get("data")
    if isinstance(data, dict) and isinstance(data.get("files"), list):
        data["files"] = [str((folder / str(file)).absolute()) for file in data["files"]]
    if isinstance(raw.get("truth"), str):
        raw["truth"] = str((folder / raw["truth"]).absolute())
    return raw


def _merge(old: dict[str, Any], new: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    merged = _surviving(old, new, path)
    for key, value in new.items():
        tables = isinstance(value, Mapping) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value, f"{path}.{key}".lstrip(".")) if tables else value
    return merged


def _surviving(old: dict[str, Any], new: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The keys of a table that still mean something after a change to it."""
    if path in ONE and new.get("name", old.get("name")) != old.get("name"):
        # Another component keeps the options that it also has, apart from those tuned to the old one.
        fields = vars(registry().find(ONE[path], new["name"]).cls)["__pydantic_fields__"]
        kept = {key: value for key, value in old.items() if key in fields and key not in ("bounds", "rate")}
        return kept | ({"learn": [name for name in kept["learn"] if name in fields]} if "learn" in kept else {})
    if path == "domain" and {"x", "geometry"} & set(new):  # either takes the place of the other
        return {key: value for key, value in old.items() if key != ("x" if "geometry" in new else "geometry")}
    if path == "domain.geometry" and set(PRIMITIVES) & set(new) - set(old):
        return {}
    if path.startswith("boundaries.") and path.count(".") == 1 and "name" in new:
        return {}
    if (path.rpartition(".")[0] in PROFILES or profile_form(old, "") != "") and profile_form(
        dict(new), profile_form(old)
    ) != profile_form(old):
        return {}
    return dict(old)


def _validate(raw: dict[str, Any]) -> Recipe:
    raw = {key: value for key, value in raw.items() if value is not False or key not in ("guide", "application")}
    for key in ONE:
        if isinstance(raw.get(key), dict) and isinstance(default := Recipe.model_fields[key].default, dict):
            raw[key] = default | raw[key]
    for key in MANY:
        if isinstance(raw.get(key), dict):
            raw[key] = {name: {} if table is True else table for name, table in raw[key].items() if table is not False}
    with explained(Recipe):
        recipe = Recipe(**raw)
    settle_geometry(recipe)

    for key, kind in ONE.items():
        if (table := getattr(recipe, key)) is not None:
            given = {name: value for name, value in table.items() if name == "name" or name in OFFERED}
            setattr(recipe, key, given | _own(build(kind, table, key).options(), kind))
    for key, kind in MANY.items():
        tables = getattr(recipe, key)
        for name in tables:
            tables[name] = build(kind, tables[name] | {"name": name}, f"{key}.{name}").options()
    for number, stage in enumerate(recipe.stages):
        stage.optimiser |= build("optimiser", stage.optimiser, f"stages.{number}.optimiser").options()
    settle_conditions(recipe)
    for name in recipe.validation.baselines:
        build("estimator", {"name": name}, "validation.baselines")

    gives = build("residual", recipe.residual).gives
    for name, options in recipe.curricula.items():
        for need in build("curriculum", options | {"name": name}).needs:
            if need not in gives:
                residual = recipe.residual["name"]
                raise InputError(f"the curriculum {name!r} needs {need!r}, which the residual {residual!r} cannot give")
    if recipe.validation.candidates:
        candidates(recipe)
    return recipe
