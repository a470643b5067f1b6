"""Build the manual as a site in site/, with the top pages and a reference from the code.

python docs/build.py
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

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


def with_site_links(markdown):
    for source, name in TOP_PAGES.items():
        markdown = re.sub(rf"\]\((\.\./)?{source}", f"]({name}", markdown)
    # The site has no copy of the repository's code, so it gives the path there.
    return re.sub(r"\[[^\]]+\]\((?:\.\./)*((?:benchmarks|examples)[^)]*)\)", r"`\1`", markdown)


def gather_pages(folder):
    shutil.copytree(TOP / "docs", folder, ignore=shutil.ignore_patterns("*.py", "*.yml", "__*"))
    pages = {"commands.md": COMMANDS, "settings.md": settings_page(), "options.md": options_page()}
    pages["api.md"] = api_page()
    for source, name in TOP_PAGES.items():
        pages[name] = re.sub(r"(?<=\]\()docs/", "", (TOP / source).read_text("utf-8"))
    for name, content in pages.items():
        (folder / name).write_text(content, "utf-8")
    for page in folder.rglob("*.md"):
        page.write_text(with_site_links(page.read_text("utf-8")), "utf-8")


def main():
    with tempfile.TemporaryDirectory() as name:
        stage = Path(name)
        gather_pages(stage / "docs")
        shutil.copy(TOP / "docs/site.yml", stage / "mkdocs.yml")
        subprocess.run(
            [sys.executable, "-m", "zensical", "build", "--strict"], cwd=stage, check=True
        )
        shutil.rmtree(TOP / "site", ignore_errors=True)
        shutil.copytree(stage / "site", TOP / "site")


if __name__ == "__main__":
    main()
