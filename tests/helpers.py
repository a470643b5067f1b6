import hashlib
import json
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

import lreid_plugins as lp
from lreid_plugins.cli import main
from lreid_plugins.data.generated import SITES, generate
from lreid_plugins.models.factory import weights_digest

REPOSITORY = Path(__file__).parents[1]
TINY = {
    "model.backbone": "resnet-mini",  # With BatchNorm, which more can go wrong with.
    "model.weights": "none",
    "data.image_size": "32x16",
    "train.epochs": 2,
    "train.steps_per_epoch": 3,
    "train.identities_per_batch": 4,
    "train.images_per_identity": 2,
    "train.lr": 0.02,
}
TINY_FLAGS = ["--recipe", "demo", "--device", "cpu", *(f"--set={k}={v}" for k, v in TINY.items())]


def bench(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def tiny_domains(count=3, train=6, test=4):
    return [generate(name, train, test, 1) for name in list(SITES)[:count]]


def tiny_benchmark(count=3, **settings):
    return lp.make_benchmark(tiny_domains(count), **{"image_size": "32x16"} | settings)


def tiny_model(**arguments):
    return lp.create_model("resnet-mini", recipe="demo", **arguments)


def tiny_clip(**arguments):
    return lp.create_model(
        "clip-mini", recipe="demo", image_size="32x16", pooling="token", **arguments
    )


def tiny_trainer(*plugins, settings=None, model=None, **arguments):
    plugins = [lp.create_strategy(p) if isinstance(p, str) else p for p in plugins]
    needs_clip = any(getattr(plugin, "check_settings", None) for plugin in plugins)
    return lp.ReIDTrainer(
        model=model or (tiny_clip() if needs_clip else tiny_model()),
        plugins=plugins,
        recipe="demo",
        settings=TINY | (settings or {}),
        **{"device": "cpu"} | arguments,
    )


def trained_digest(trainer, benchmark=None, **arguments):
    stream = (benchmark or tiny_benchmark()).train_stream
    for experience in stream[trainer.finished_steps :]:
        trainer.train(experience, **arguments)
    return weights_digest(trainer.model)


def scores(result):
    """Every step's scores, with a digest of its weights."""
    return result.matrix.to_dict()


def picture(path, shade=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = shade or tuple(hashlib.sha256(path.name.encode()).digest()[:3])
    Image.new("RGB", (8, 16), colour).save(path, "PNG")
    return path


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def leaks(run):
    """The digests of test images that the run trains on, straight from its files."""
    splits = [json.loads(file.read_text())["splits"] for file in Path(run).glob("splits/*.json")]
    rows = [(part, row[-1]) for split in splits for part in split for row in split[part]]
    trained = {image for part, image in rows if part == "train"}
    return trained & {image for part, image in rows if part != "train"}


def people_table(model, site, file):
    """The model's guesses for a site's tracks, from a gallery of their own."""
    gallery = Path(file).with_suffix(".db")
    gallery.parent.mkdir(exist_ok=True)
    gallery.unlink(missing_ok=True)
    lp.add_to_gallery(gallery, site, model)
    lp.find_people(gallery, file, overwrite=True)
