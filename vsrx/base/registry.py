"""Find plugins by entry point, and their components by kind and name."""

import hashlib
import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from vsrx.base.components import Choice, Component
from vsrx.base.errors import InputError, TrainingError, VsrxError, nearest
from vsrx.base.hookspecs import Manager, hooks_of
from vsrx.base.validation import explained


@dataclass(frozen=True)
class Entry:
    """A component, and where it came from."""

    name: str
    cls: type[Component]
    plugin: str
    package: str
    version: str

    def describe(self) -> dict[str, Any]:
        return {
            "kind": self.cls.kind,
            "name": self.name,
            "plugin": self.plugin,
            "package": self.package,
            "version": self.version,
            "summary": (self.cls.__doc__ or "").strip().partition("\n")[0],
            "hooks": hooks_of(self.cls),
            "options": TypeAdapter(self.cls).json_schema().get("properties", {}),
        }

    def source_digest(self) -> str:
        """Changes when the plugin's code does: its whole package, or its one file."""
        file = getattr(sys.modules.get(self.cls.__module__.partition(".")[0]), "__file__", None)
        if file is None:
            return ""  # defined in a notebook
        files = sorted(Path(file).parent.rglob("*.py")) if Path(file).stem == "__init__" else [Path(file)]
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


@dataclass
class Registry:
    entries: list[Entry] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)  # plugin -> what went wrong
    files: dict[str, str] = field(default_factory=dict)  # the text of each file given to `load_plugin`, by plugin
    spellings: dict[str, str] = field(default_factory=dict)  # see `Hooks.register_units`
    customary: dict[str, dict[str, str]] = field(default_factory=dict)

    def load(self, plugin: str, package: str, version: str, importer: Callable[[], ModuleType]) -> None:
        """Add all of a plugin's components or, if it is broken, none."""
        found: list[Entry] = []

        def add(name: str, cls: type[Component]) -> None:
            if not (inspect.isclass(cls) and issubclass(cls, Component)):
                raise TypeError(f"{name!r} is not a subclass of vsrx.Flux, vsrx.Curriculum or another component")
            hooks_of(cls)
            found.append(Entry(name, cls, plugin, package, version))

        self.entries = [entry for entry in self.entries if (entry.plugin, entry.package) != (plugin, package)]
        self.broken.pop(plugin, None)
        try:
            manager = Manager()
            manager.register(importer())
            manager.check_pending()
            manager.hook.register(add=add)
            manager.hook.register_units(spellings=self.spellings, customary=self.customary)
            if not found:
                raise LookupError("it adds nothing; it needs a function `register(add)`")
        except (Exception, SystemExit) as error:
            self.broken[plugin] = f"{type(error).__name__}: {error}"
        else:
            self.entries += found

    def adopt(self, cls: type[Component]) -> str:
        """The name of a class, which is added under its own name if no plugin has added it."""
        for entry in self.entries:
            if entry.cls is cls:
                return entry.name
        hooks_of(cls)
        self.entries = [e for e in self.entries if (e.plugin, e.name) != ("instance", cls.__name__)]
        self.entries.append(Entry(cls.__name__, cls, "instance", cls.__module__, "local"))
        return cls.__name__

    def local(self) -> tuple[dict[str, str], list[type[Component]]]:
        """What another process cannot find by entry point: the arguments of its `receive`."""
        return dict(self.files), [entry.cls for entry in self.entries if entry.plugin == "instance"]

    def find(self, kind: str, name: object) -> Entry:
        of_kind = [entry for entry in self.entries if entry.cls.kind == kind]
        matches = [entry for entry in of_kind if entry.name == name]
        if len(matches) > 1:
            owners = " and ".join(f"{entry.plugin} ({entry.package})" for entry in matches)
            raise InputError(f"the {kind} {name!r} is claimed by {owners}. Remove or rename one of them.")
        if not matches:
            broken = "".join(f" The plugin {plugin!r} failed to load: {why}." for plugin, why in self.broken.items())
            raise InputError(f"unknown {kind} {name!r}. {nearest(name, {entry.name for entry in of_kind})}{broken}")
        return matches[0]

    def faults(self) -> list[str]:
        """Broken plugins and clashing names."""
        faults = [f"the plugin {plugin!r} failed to load: {why}" for plugin, why in self.broken.items()]
        for kind, name in dict.fromkeys((entry.cls.kind, entry.name) for entry in self.entries):
            try:
                self.find(kind, name)
            except InputError as clash:
                faults.append(str(clash))
        return faults


@cache
def registry() -> Registry:
    found = Registry()
    for point in sorted(entry_points(group="vsrx"), key=lambda point: point.name):
        assert point.dist is not None
        found.load(point.name, point.dist.name, point.dist.version, point.load)
    return found


def load_plugin(path: str | Path) -> None:
    """Run a local Python file as a plugin. Nothing in a recipe or a run folder ever leads here."""
    path = Path(path)
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{path}: no such Python file")

    def importer() -> ModuleType:
        spec = spec_from_file_location(f"vsrx_local_{path.stem.replace('.', '_')}", path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    found = registry()
    found.load(path.name, "local file", "local", importer)
    if path.name in found.broken:
        raise InputError(f"the plugin {path} failed to load: {found.broken.pop(path.name)}")
    found.files[path.name] = path.read_text(encoding="utf-8")


def receive(files: Mapping[str, str], classes: list[type[Component]]) -> None:
    for name, text in files.items():
        if registry().files.get(name) != text:
            (path := Path(tempfile.mkdtemp(), name)).write_text(text, encoding="utf-8")
            load_plugin(path)
    for cls in classes:
        registry().adopt(cls)


def build(kind: str, table: Choice, where: str = "", **offered: Any) -> Any:
    """The component that a table names, with its other keys as options, and those of `offered` that it has too."""
    options, where = dict(table), where or kind
    if "name" not in options:
        raise InputError(f"{where}.name is missing")
    try:
        cls = registry().find(kind, options.pop("name")).cls
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    taken = {key: value for key, value in offered.items() if key in vars(cls)["__pydantic_fields__"]}
    with explained(cls, where):
        return cls(**taken | options)


def choice_of(component: Component) -> Choice:
    """The table from which `build` makes its like."""
    return {"name": registry().adopt(type(component))} | component.options()


@contextmanager
def naming_plugins() -> Iterator[None]:
    """Name the plugin whose code an exception came out of."""
    try:
        yield
    except VsrxError:
        raise
    except Exception as error:
        entries = [entry for entry in registry().entries if entry.plugin != "core"]
        for frame, line in traceback.walk_tb(error.__traceback__):
            own = [entry for entry in entries if type(frame.f_locals.get("self")) is entry.cls]
            for entry in own or [entry for entry in entries if entry.cls.__module__ == frame.f_globals.get("__name__")]:
                code = frame.f_code
                raise TrainingError(
                    f"the {entry.cls.kind} {entry.name!r} ({entry.package}) failed in {code.co_name}, at "
                    f"{code.co_filename}:{line}: {type(error).__name__}: {error}. Any checkpoint is kept."
                ) from error
        raise
