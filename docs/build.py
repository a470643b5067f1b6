"""MkDocs' hooks: the pages at the repository's top, and the reference that comes from the code."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import lreid_plugins as lp
from lreid_plugins import losses, testing
from lreid_plugins._utils.escaping import markdown_text
from lreid_plugins.cli.output import as_text, summary_line
from lreid_plugins.config.options import describe_options
from lreid_plugins.config.settings import Settings, declared
from lreid_plugins.plugins.registry import Registry

TOP = Path(__file__).parents[1]
TOP_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
COMMANDS = """# Commands

::: mkdocs-click
    :module: lreid_plugins.cli
    :command: main
    :prog_name: lreid-bench
    :depth: 1
"""


def table(rows):
    lines = [
        f"| `{name}` | `{as_text(value)}` | {markdown_text(text)} |" for name, value, text in rows
    ]
    return "\n".join(["| Name | Default | Meaning |", "|---|---|---|", *lines])


def settings_page():
    defaults = Settings().dotted()
    rows = [(name, defaults[name], field.description) for name, field in declared().items()]
    return f"# Settings\n\nA [recipe](running.md) changes some of these defaults.\n\n{table(rows)}"


def options_page():
    parts = ["# Methods' options", "A star marks a default that is published."]
    for name, entry in Registry().entries("strategies").items():
        rows = [
            (
                f"{name}.{option.name}",
                option.default,
                option.help + (" *" if option.published else ""),
            )
            for option in describe_options(entry.value)
        ]
        parts += [
            f"## {name}",
            summary_line(entry.value),
            table(rows) if rows else "It has no options.",
        ]
    return "\n\n".join(parts)


def api_page():
    public = [getattr(module, name) for module in (lp, losses, testing) for name in module.__all__]
    names = [
        f"::: {each.__module__}.{each.__name__}" for each in public if hasattr(each, "__name__")
    ]
    opening = "Import these from `lreid_plugins`, or from its `losses` and `testing`."
    return "\n\n".join(["# Python API", opening, *names])


def on_files(files, config):
    pages = {"commands.md": COMMANDS, "settings.md": settings_page(), "options.md": options_page()}
    pages["api.md"] = api_page()
    for source, name in TOP_PAGES.items():
        pages[name] = re.sub(r"(?<=\]\()docs/", "", (TOP / source).read_text("utf-8"))
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    for source, name in TOP_PAGES.items():
        markdown = re.sub(rf"\]\((\.\./)?{source}", f"]({name}", markdown)
    # The site has no copy of the repository's code, so it gives the path there.
    return re.sub(r"\[[^\]]+\]\((?:\.\./)+((?:benchmarks|examples)[^)]*)\)", r"`\1`", markdown)
