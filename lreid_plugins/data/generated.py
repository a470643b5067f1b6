"""Generated people at four sites, for the demo and for tests. No real person is shown.

The sites differ in light, background, resolution and viewpoint, and in what tells people apart.
"""

import colorsys
import io
import random
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from lreid_plugins._utils import seed_for, write_bytes
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.folder import GENERATED_MARK
from lreid_plugins.data.record import Record
from lreid_plugins.data.splitting import split_queries
from lreid_plugins.plugins.specs import DatasetSpec

Colour = tuple[int, int, int]
HEIGHT, WIDTH = 128, 64
CAMERAS = 3
PATTERNS = ("plain", "bands", "wide-bands", "stripes", "checks", "sash", "patch", "split")
SKINS = [(240, 205, 180), (205, 160, 120), (150, 105, 70), (95, 65, 45)]


@dataclass(frozen=True)
class Site:
    name: str
    description: str
    background: Colour
    cast: tuple[float, float, float] = (1.0, 1.0, 1.0)
    cast_spread: float = 0.1
    """How much the colour of the light varies between cameras and frames."""
    saturation: float = 1.0
    resolution: int = 64
    tilt: float = 0.0
    """Above 0 the camera looks down, and legs are foreshortened."""
    patterns: bool = True
    uniform: tuple[Colour, Colour] | None = None


SITES = {
    site.name: site
    for site in [
        Site("demo-plaza", "daylight; plain clothes, told apart by colour", (150, 150, 140),
             patterns=False),
        Site("demo-depot", "lamps of changing colour; uniforms, told apart by markings and hats",
             (90, 80, 60), cast=(1.1, 0.95, 0.7), cast_spread=0.35, tilt=0.15,
             uniform=((200, 130, 60), (70, 80, 120))),
        Site("demo-night", "infrared at low resolution; told apart by shade and pattern",
             (50, 50, 50), cast=(0.8, 0.9, 0.8), saturation=0.0, resolution=40),
        Site("demo-campus", "cold light from above; colours, patterns and bags", (80, 120, 90),
             cast=(0.85, 0.95, 1.1), cast_spread=0.15, saturation=0.7, resolution=48, tilt=0.3),
    ]
}  # fmt: skip


def _colour(rng: random.Random) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.2, 1), rng.uniform(0.2, 1))
    return int(255 * red), int(255 * green), int(255 * blue)


def _shirt(pattern: str, colour: Colour, marking: Colour) -> Image.Image:
    rows, columns = np.mgrid[:48, :32]
    marked = {
        "plain": rows < 0,
        "bands": rows // 4 % 2 == 1,
        "wide-bands": rows // 12 % 2 == 1,
        "stripes": columns // 5 % 2 == 1,
        "checks": (rows // 8 + columns // 8) % 2 == 1,
        "sash": abs(rows - 1.5 * columns) < 9,
        "patch": (abs(rows - 22) < 10) & (abs(columns - 16) < 9),
        "split": rows > 24,
    }[pattern]
    return Image.fromarray(np.where(marked[..., None], marking, colour).astype(np.uint8))


def _draw_person(canvas: Image.Image, site: Site, who: random.Random, pose: random.Random) -> None:
    top, bottom = site.uniform or (_colour(who), _colour(who))
    skin, shoes = who.choice(SKINS), _colour(who)
    pattern = who.choice(PATTERNS) if site.patterns else "plain"
    marking = who.choice([(245, 245, 245), (15, 15, 15)])
    hat = who.choice([None, (245, 245, 245), (15, 15, 15)]) if site.patterns else None
    bag, shorts, long_sleeves = (who.random() < 0.4 for _ in range(3))

    half = who.uniform(10, 16) * pose.uniform(0.9, 1.1)
    centre, crown = WIDTH / 2 + pose.uniform(-6, 6), pose.uniform(2, 12)
    neck, waist = crown + 18, crown + 58 + 30 * site.tilt
    feet = HEIGHT - pose.uniform(2, 10)
    draw = ImageDraw.Draw(canvas)
    for side in (-1, 1):
        hip, foot = centre + side * half / 2, centre + side * (half / 2 + pose.uniform(-2, 7))
        knee = (hip + foot) / 2, (waist + feet) / 2
        draw.line([knee, (foot, feet)], skin if shorts else bottom, int(half * 0.75))
        draw.line([(hip, waist - 2), knee], bottom, int(half * 0.9))
        draw.ellipse([foot - 6, feet - 5, foot + 6, feet + 2], shoes)
        shoulder = centre + side * (half + 2)
        hand = shoulder + side * pose.uniform(0, 5), waist + 2
        draw.line([(shoulder, neck + 2), hand], top if long_sleeves else skin, 6)
    shirt = _shirt(pattern, top, marking).resize((int(2 * half), int(waist - neck)))
    canvas.paste(shirt, (int(centre - half), int(neck)))
    draw.ellipse([centre - 8, crown, centre + 8, neck + 1], skin)
    if hat:
        draw.rectangle([centre - 10, crown - 2, centre + 10, crown + 8], hat)
    if bag:
        left = centre + pose.choice((-half - 10, half - 4))
        draw.rectangle([left, waist - 8, left + 14, waist + 12], shoes)


def render(site: Site, path: str) -> Image.Image:
    """The image at `person/camera/frame.png`. It depends on the site and the path alone."""
    person, camera, _ = path.split("/")
    who, lens, pose = (random.Random(seed_for(site.name, key)) for key in (person, camera, path))
    canvas = Image.new("RGB", (WIDTH, HEIGHT), site.background)
    for _ in range(6):
        x, y = pose.uniform(-20, WIDTH), pose.uniform(-30, HEIGHT)
        clutter = [x, y, x + pose.uniform(15, 50), y + pose.uniform(20, 80)]
        ImageDraw.Draw(canvas).rectangle(clutter, _colour(pose))
    _draw_person(canvas, site, who, pose)

    small = canvas.resize((site.resolution // 2, site.resolution), Image.Resampling.BILINEAR)
    pixels = np.asarray(small, dtype=np.float32)
    grey = pixels.mean(2, keepdims=True)
    spread = [lens.uniform(-1, 1) + pose.uniform(-1, 1) for _ in range(3)]
    light = np.array(site.cast) * (1 + site.cast_spread * np.array(spread)) * pose.uniform(0.8, 1.2)
    noise = np.random.default_rng(seed_for(site.name, path)).normal(0, 5, pixels.shape)
    pixels = (grey + site.saturation * (pixels - grey)) * light + noise
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def generate(name: str, train: int = 120, test: int = 60, frames: int = 3) -> Domain:
    """A site with this many training and test people, and `frames` images in each camera."""

    def records(people: range) -> list[Record]:
        return [
            Record(f"{person:04}/c{camera}/{frame}.png", f"{person:04}", f"c{camera}")
            for person in people
            for camera in range(1, CAMERAS + 1)
            for frame in range(frames)
        ]

    query, gallery = split_queries(records(range(train, train + test)), seed=0)
    reader = partial(render, SITES[name])
    return Domain(name, records(range(train)), query, gallery, reader=reader, generated=True)


def write_site(name: str, folder: Path, people: int) -> None:
    """As PERSON/CAMERA/FRAME.png, with a mark by which results call it generated."""
    write_bytes(folder / GENERATED_MARK, b"")
    for record in generate(name, train=people, test=0).train:
        content = io.BytesIO()
        render(SITES[name], record.path).save(content, "PNG")
        write_bytes(folder / record.path, content.getvalue())


def _load(name: str, root: Path | None, settings: DataSettings) -> Domain:
    return generate(name)


DATASETS = [
    DatasetSpec(name, f"Generated people: {site.description}.", partial(_load, name))
    for name, site in SITES.items()
]
