"""A plugin's own Python file, and the files beside it that it imports."""

import ast
import sys
from collections.abc import Iterator
from importlib import invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from lreid_plugins._utils import UserError, digest

PREFIX = "_lreid_plugin_"
_imported: dict[str, tuple[Path, bytes]] = {}
"""Each sibling's file and content, as they were when a plugin file last imported it."""
_datasets_of: dict[str, list[str]] = {}
"""The data sets that each plugin file has registered with torchreid."""


def siblings(file: Path) -> dict[str, Path]:
    """The modules in a file's folder that it imports, also through each other or in a function."""
    found: dict[str, Path] = {}
    pending = [file]
    while pending:
        for parts in _imports(pending.pop(), file.parent):
            name, place = ".".join(parts), file.parent.joinpath(*parts)
            for module in (place.with_name(f"{place.name}.py"), place / "__init__.py"):
                is_new = name not in found and module != file and parts[0] != "lreid_plugins"
                if is_new and module.is_file():
                    found[name] = module
                    pending.append(module)
    return dict(sorted(found.items()))


def _imports(file: Path, folder: Path) -> Iterator[list[str]]:
    """Each dotted name that may be a module which the file imports, and each package above it."""
    package = list(file.parent.relative_to(folder).parts)
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        above: list[str] = []
        if isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else []
            above += node.module.split(".") if node.module else []
        for alias in node.names:
            parts = [*above, *alias.name.split(".")]
            yield from (parts[:length] for length in range(1, len(parts) + 1))


def import_file(path: Path) -> ModuleType:
    """Run a plugin file as Python runs a script. A bug in it keeps its traceback."""
    name = f"{PREFIX}{digest(str(path))}"
    spec = spec_from_file_location(name, path)
    if spec is None or not path.is_file():
        raise UserError(f"--plugin {path}: there is no such Python file.")
    module = sys.modules[name] = module_from_spec(spec)
    # Compiled afresh: cached bytecode can miss an edit made within the same second.
    code = compile(path.read_bytes(), path, "exec")
    _make_importable(path.parent, siblings(path))
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    datasets = _torchreid_datasets()
    for earlier in _datasets_of.pop(name, ()):  # torchreid refuses a name for the second time.
        datasets.pop(earlier, None)
    known = set(datasets)
    try:
        exec(code, vars(module))
    finally:
        sys.dont_write_bytecode = before
        _datasets_of[name] = [
            dataset
            for dataset, kind in _torchreid_datasets().items()
            if dataset not in known and not kind.__module__.startswith("torchreid.")
        ]
    return module


def registers_with_torchreid(plugin: object) -> bool:
    return bool(_datasets_of.get(getattr(plugin, "__name__", "")))


def _torchreid_datasets() -> dict[str, type]:
    """Its own table. A file that does not use torchreid is spared the import."""
    if "torchreid" not in sys.modules:
        return {}
    from lreid_plugins._utils import torchreid_parts

    return torchreid_parts.image_datasets()


def _make_importable(folder: Path, modules: dict[str, Path]) -> None:
    """Siblings that were edited, or have the names of another folder's, are imported anew."""
    if not modules:
        return
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    now = {name: (file, file.read_bytes()) for name, file in modules.items()}
    if any(_imported.get(name, now[name]) != now[name] for name in now):
        for name in now:
            sys.modules.pop(name, None)
    _imported.update(now)
    invalidate_caches()
