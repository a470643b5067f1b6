"""`lreid-bench eval`."""

from __future__ import annotations

import json
import shlex
from typing import TYPE_CHECKING, Any

import click

import lreid_plugins as lp
from lreid_plugins._utils import unknown
from lreid_plugins.cli import options

if TYPE_CHECKING:
    from lreid_plugins.runs.assessment import Assessment

DROP_BEYOND_MARGIN, NOT_ALL_CHECKED = 3, 4


@click.command()
@options.model
@click.option(
    "--domain",
    "domains",
    multiple=True,
    help="One of the run's domains by name, or any other. It may be repeated. "
    "Default: each site of the run.",
)
@click.option("--rerank", is_flag=True, help="Use k-reciprocal re-ranking.")
@click.option("--camera-means", is_flag=True, help="Subtract each camera's mean test feature.")
@click.option(
    "--stored-gallery", is_flag=True, help="Use the gallery features of the domain's own step."
)
@click.option("--upgraded", is_flag=True, help="With --stored-gallery: carry them to this model.")
@click.option(
    "--queries", metavar="DOMAIN", help="With --stored-gallery: new labelled images as queries."
)
@click.option(
    "--splits",
    type=click.IntRange(min=1),
    help="For a small standard set: the mean over so many splits, as papers give it.",
)
@click.option("--against", metavar="MODEL", help="Compare with this run or model.")
@click.option(
    "--against-step", type=int, help="Compare with this step (of MODEL, without --against)."
)
@click.option(
    "--margin",
    type=click.FloatRange(min=0),
    default=1.0,
    help="Exit with status 3 if mAP is more than this many points below the other's. Default: 1.",
)
@click.option(
    "--waive",
    metavar="SITE",
    multiple=True,
    help="Let a comparison pass although this site cannot be scored. Otherwise the status is 4.",
)
@options.data_root
@options.moved
@options.engine
@options.as_json
def command(
    run: str,
    domains: tuple[str, ...],
    step: int | None,
    against: str | None,
    against_step: int | None,
    margin: float,
    waive: tuple[str, ...],
    as_json: bool,
    **arguments: Any,
) -> None:
    """Score a step's model on a domain, alone or against another model."""
    of_models = ("device", "plugins", "engine", "calibration", "reuse_edited")
    how = {name: arguments.pop(name) for name in of_models}
    model = lp.Embedder(run, step, **how)
    compared = against or against_step is not None
    other = lp.Embedder(against or run, against_step, **how) if compared else None
    record = model.run.record if model.run else None
    for name in waive:
        if record and name not in record.setup.domains:
            raise unknown("site", name, record.setup.domains)
    found = lp.evaluate(model, domains, against=other, **arguments)
    listed: dict[str, list[Any]] = {"domains": [each.to_dict() for each in found]}
    unchecked, open_sites = [], []
    if record and not domains:
        sites = record.seen if arguments["stored_gallery"] else record.setup.domains
        scored = {each.domain.name for each in found}
        listed["unchecked"] = unchecked = [name for name in sites if name not in scored]
        open_sites = [name for name in unchecked if not {name, record.site_of(name)} & set(waive)]
    if as_json:
        click.echo(json.dumps(listed["domains"][0] if len(domains) == 1 else listed))
    else:
        for each in found:
            _print(each)
    if unchecked:
        click.echo(f"Could not be scored: {', '.join(unchecked)}.", err=True)
    worse = [e.domain.name for e in found if e.difference and 100 * e.difference.value < -margin]
    if worse:
        click.echo(
            f"mAP dropped by more than the margin of {margin:g} points on {', '.join(worse)}.",
            err=True,
        )
        raise SystemExit(DROP_BEYOND_MARGIN)
    if compared and open_sites:
        flags = " ".join(f"--waive {shlex.quote(name)}" for name in open_sites)
        click.echo(
            f"The model may have become worse there. Compare it on a labelled later recording "
            f"with --domain, or accept the risk with {flags}.",
            err=True,
        )
        raise SystemExit(NOT_ALL_CHECKED)


def _print(found: Assessment) -> None:
    from lreid_plugins.reporting.table import Table, percent

    conditions = {
        "generated data": found.domain.generated,
        "re-ranked": found.how.reranked,
        "less each camera's mean": found.how.camera_means,
        "stored gallery": found.how.stored_gallery,
        "upgraded": found.how.upgraded,
        f"mean of {found.trials} trials": found.trials > 1,
        "by tracklet": found.domain.by_tracklet,
        "no same-camera rule": not found.domain.has_cameras,
    }
    title = ", ".join([f"Scores (%) on {found.domain.name}", *filter(conditions.get, conditions)])
    notes = []
    if found.skipped_queries:
        notes.append(f"Queries without a match, left out: {found.skipped_queries}.")
    if found.trained_people:
        notes.append(f"People that a model was trained on, left out: {found.trained_people}.")
    if found.unknown_sites:
        notes.append(f"Not checked for people of {', '.join(found.unknown_sites)}.")
    if gap := found.difference:
        notes.append(
            f"Difference in mAP: {100 * gap.value:+.1f} points; 95% interval over identities "
            f"{100 * gap.low:+.1f} to {100 * gap.high:+.1f}."
        )
    rows = [[f"{m.run}, step {m.step}", *map(percent, m.scores.values())] for m in found.models]
    Table("eval", title, ["model", *found.models[0].scores], rows, notes).print()
