"""A gallery's visits as a table, and as a page with plots. Neither tells of any one person."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from datetime import date
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment
from matplotlib.dates import ConciseDateFormatter, DayLocator
from matplotlib.figure import Figure

from lreid_plugins._utils import write_bytes
from lreid_plugins.galleries.visits import DayVisits, Visits
from lreid_plugins.reporting.style import COLOURS, drawing
from lreid_plugins.reporting.table import Cell, Table
from lreid_plugins.store.outputs import check_page

COLOUR = COLOURS[2]
MOST_ROUTES = 10


def visits_table(visits: Visits) -> Table:
    columns = "Date", "Site", "Visitors", "Interval", "Staff", "Stay", "Busiest hour", "Top route"
    notes = [
        "The counts are estimates from model-labelled ids. The interval is meant to hold the true "
        "count on 8 days of 10.",
        "A stay is the median time from a visitor's first track to their last. Staff and false "
        "detections are left out.",
    ]
    if visits.undated:
        notes.append(f"{visits.undated:,} tracks have no date, and are left out.")
    return Table("visits", "Visits", columns, list(map(_row, visits.days)), notes)


def _row(day: DayVisits) -> list[Cell]:
    stay = hour = route = None
    if day.stay_seconds:
        stay = "{} min {:02} s".format(*divmod(round(day.stay_seconds[1]), 60))
        hour = f"{np.argmax(day.arrivals):02}:00"
    if day.routes:
        route = f"{day.routes[0].origin} → {day.routes[0].destination}"
    interval = f"{day.low} to {day.high}"
    return [day.date, day.site or None, day.visitors, interval, day.staff, stay, hour, route]


def write_visits_page(visits: Visits, output: Path, gallery: Path, overwrite: bool) -> None:
    check_page(output, [gallery], overwrite)
    sites = sorted({day.site for day in visits.days})
    cameras = {c for day in visits.days for r in day.routes for c in (r.origin, r.destination)}
    with drawing(cameras):
        plots = {site: _plots([day for day in visits.days if day.site == site]) for site in sites}
    source = (files(__package__) / "visits.html.jinja").read_text("utf-8")
    page = Environment(autoescape=True, trim_blocks=True).from_string(source)
    write_bytes(output, page.render(table=visits_table(visits), plots=plots).encode())


def _plots(days: Sequence[DayVisits]) -> str:
    """Of one site, as a PNG file in base 64."""
    figure = Figure((10, 6.5), layout="constrained")
    (counts, stays), (hours, routes) = figure.subplots(2, 2)
    dates = np.array([date.fromisoformat(day.date) for day in days], "datetime64[D]")
    visitors = np.array([(day.low, day.visitors, day.high) for day in days])
    minutes = np.array([day.stay_seconds or [np.nan] * 3 for day in days]) / 60
    for axis, values, title in (
        (counts, visitors, "Visitors, with the interval"),
        (stays, minutes, "Stay in minutes: the median, and the middle half"),
    ):
        axis.vlines(dates, values[:, 0], values[:, 2], color=COLOUR, alpha=0.4, linewidth=3)
        axis.plot(dates, values[:, 1], "o", color=COLOUR, markersize=4)
        axis.set(title=title, ylim=(0, None), xlim=(dates[0] - 1, dates[-1] + 1))
        locator = DayLocator(interval=int((dates[-1] - dates[0]).astype(int)) // 7 + 1)
        axis.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))

    hours.bar(range(24), np.mean([day.arrivals for day in days], 0), align="edge", color=COLOUR)
    hours.set(title="Arrivals in each hour, on an average day", xticks=range(0, 25, 3))

    people = Counter[str]()
    for route in (route for day in days for route in day.routes):
        people[f"{route.origin} → {route.destination}"] += route.people
    commonest = dict(people.most_common(MOST_ROUTES)[::-1])
    routes.barh(list(commonest), np.array([*commonest.values()]) / len(days), color=COLOUR)
    routes.set(title="People on each route, on an average day")

    figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(content.getvalue()).decode()
