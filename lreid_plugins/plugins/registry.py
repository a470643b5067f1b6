"""Finding what is registered: built-ins, installed packages and plugin files."""

import logging
import sys
from collections.abc import Iterable
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

import pluggy

from lreid_plugins._utils import PathLike, UserError, digest, expanded, unknown
from lreid_plugins.config.layers import stated_groups
from lreid_plugins.config.recipes import Recipe
from lreid_plugins.config.settings import SECTIONS
from lreid_plugins.plugins import hookspecs, specs
from lreid_plugins.plugins.files import PREFIX, import_file, registers_with_torchreid, siblings

log = logging.getLogger(__name__)

BUILT_IN = "built-in"
# As in pyproject.toml. Named here, it loads first, and also from a checkout that is not installed.
BUILT_IN_POINT = EntryPoint(BUILT_IN, "lreid_plugins.builtin", hookspecs.PROJECT)
KINDS = {
    "strategies": "strategy",
    "datasets": "data set",
    "backbones": "backbone",
    "benchmarks": "benchmark",
    "recipes": "recipe",
    "metrics": "metric",
}
PluginLike = PathLike | type
"""A plugin file, or a StrategyPlugin subclass."""
HOOKS = [f"lreid_{kind}" for kind in KINDS]
_SPEC_TYPES = {
    "datasets": specs.DatasetSpec,
    "backbones": specs.BackboneSpec,
    "benchmarks": specs.BenchmarkSpec,
    "recipes": Recipe,
    "metrics": specs.MetricSpec,
}


class Entry(NamedTuple):
    value: Any
    origin: str
    module: str
    """Where its code is."""

    def source_digest(self) -> str | None:
        """Of the file or package that a third party's entry is written in."""
        top = sys.modules.get(self.module.partition(".")[0])
        if self.origin == BUILT_IN or not getattr(top, "__file__", None):
            return None
        file = Path(str(getattr(top, "__file__", "")))
        files = sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]
        if self.module.startswith(PREFIX):
            files += siblings(file).values()
        return digest([path.read_bytes().hex() for path in files if path.is_file()])


class Registry:
    """Everything that can be named. Each kind is collected when it is first asked for."""

    def __init__(self, plugins: Iterable[PluginLike] = ()) -> None:
        given = dict.fromkeys(p if isinstance(p, type) else expanded(p).resolve() for p in plugins)
        self.given = list(given)
        self.plugin_files = [plugin for plugin in given if isinstance(plugin, Path)]
        self.classes = [plugin for plugin in given if isinstance(plugin, type)]
        self._entries: dict[str, dict[str, Entry]] = {}
        self._modules = {f"file {file}": import_file(file) for file in self.plugin_files}
        if self._modules:
            _ = self._manager  # A mistake in a file that was named is told at once.

    @cached_property
    def _manager(self) -> pluggy.PluginManager:
        """Installed packages load only once something is looked up, since they import Avalanche."""
        manager = pluggy.PluginManager(hookspecs.PROJECT)
        manager.add_hookspecs(hookspecs)
        _register(manager, BUILT_IN_POINT.load(), BUILT_IN)
        # pluggy's own loader gives up at the first entry point that fails.
        for point in (p for p in entry_points(group=hookspecs.PROJECT) if p != BUILT_IN_POINT):
            origin = f"package {point.dist.name if point.dist else point.module} ({point.name})"
            try:
                _register(manager, point.load(), origin)
            except Exception as error:
                log.warning("Left out the %s: %s: %s", origin, type(error).__name__, error)
        for origin, module in self._modules.items():
            _register(manager, module, origin)
        return manager

    def entries(self, kind: str) -> dict[str, Entry]:
        if kind not in KINDS:
            raise unknown("kind", kind, KINDS)
        if kind not in self._entries:
            self._entries[kind] = self._collect(kind)
        return self._entries[kind]

    def built_in(self, kind: str, name: str) -> Any:
        """Also if a plugin has taken its name. None if there is none."""
        values = getattr(BUILT_IN_POINT.load(), f"lreid_{kind}")()
        return next((value for value in values if value.name == name), None)

    def from_plugin(self, kind: str, name: str, files: Iterable[str] = ()) -> Any:
        """A third party's, which a stored model needs. `files` are those that it came from."""
        entry = self.entries(kind).get(name)
        if entry is None or entry.origin == BUILT_IN:
            flags = " ".join(f"--plugin {file}" for file in files)
            how = f"If you trust it, pass {flags}." if flags else "Install it, or pass --plugin."
            raise UserError(f"This model needs {name!r}, from a plugin that is not loaded. {how}")
        return entry.value

    def get(self, kind: str, name: str) -> Any:
        entries, key = self.entries(kind), name.strip()
        entry = entries.get(key) or entries.get(key.lower())
        if entry is None:
            raise unknown(KINDS[kind], name, entries)
        return entry.value

    def values(self, kind: str) -> list[Any]:
        return [entry.value for entry in self.entries(kind).values()]

    def source_digests(self, methods: Iterable[str], backbone: str) -> dict[str, str | None]:
        """Of the third-party code that a run trains with."""
        used = {name: self.entries("strategies").get(name) for name in methods}
        used[f"backbone {backbone}"] = self.entries("backbones").get(backbone)
        return {name: e.source_digest() for name, e in used.items() if e and e.origin != BUILT_IN}

    def check_options_apply(self, settings: Iterable[str], used: set[str]) -> None:
        for name in stated_groups(settings):
            if name not in used:
                raise UserError(
                    f"train.groups.{name} names none of the strategies ({', '.join(sorted(used))})"
                    ". The network's rate is train.lr."
                )
        for name in settings:
            owner = name.partition(".")[0]
            if owner not in (*used, *SECTIONS) and owner in self.entries("strategies"):
                raise UserError(
                    f"{name} is an option of {owner}, which is not among the strategies."
                )

    def _collect(self, kind: str) -> dict[str, Entry]:
        hooks = getattr(self._manager.hook, f"lreid_{kind}").get_hookimpls()
        offers = [(hook.function(), hook.plugin_name, hook.function.__module__) for hook in hooks]
        if kind == "strategies":
            offers += [([c], "Python object", c.__module__) for c in self.classes]
        found: dict[str, Entry] = {}
        for values, origin, module in offers:
            _check_returned(kind, values, origin)
            for value in values:
                # A plugin file stands for its siblings too, wherever the class is written.
                in_package = isinstance(value, type) and not module.startswith(PREFIX)
                home = value.__module__ if in_package else module
                first = found.get(value.name)
                if first and first.origin == BUILT_IN and first.value is not value:
                    log.warning("The %s takes the place of the built-in %r.", origin, value.name)
                    del found[value.name]
                first = found.setdefault(value.name, Entry(value, origin, home))
                if first.value is not value:
                    raise UserError(
                        f"Two {kind} are named {value.name!r} ({first.origin}, and {origin}). "
                        "Give yours another name."
                    )
        return found


def _check_returned(kind: str, values: Any, origin: str) -> None:
    listed = isinstance(values, list | tuple)
    if kind == "strategies":
        wanted = "StrategyPlugin subclasses (the classes, not instances)"
        fine = listed and all(isinstance(v, type) and hasattr(v, "_check_class") for v in values)
        if fine:
            for value in values:
                value._check_class()
    else:
        wanted = f"{_SPEC_TYPES[kind].__name__} objects"
        fine = listed and all(isinstance(value, _SPEC_TYPES[kind]) for value in values)
    if not fine:
        raise UserError(f"In the {origin}: lreid_{kind} must return a list of {wanted}.")


def _register(manager: pluggy.PluginManager, plugin: object, origin: str) -> None:
    marked = [name for name in dir(plugin) if manager.parse_hookimpl_opts(plugin, name)]
    for name in marked:
        if name not in HOOKS:
            raise UserError(f"In the {origin}: {unknown('hook', name, HOOKS)}")
    for name in HOOKS:
        if hasattr(plugin, name) and name not in marked:
            raise UserError(f"In the {origin}: write @hookimpl above `def {name}`.")
    if not (marked or registers_with_torchreid(plugin)):
        raise UserError(
            f"The {origin} registers nothing. Add:\n"
            "  @hookimpl\n  def lreid_strategies():\n      return [YourMethod]"
        )
    try:
        manager.register(plugin, origin)
    except pluggy.PluginValidationError as error:
        manager.unregister(name=origin)
        raise UserError(f"In the {origin}: hooks take no arguments. {error}") from error
