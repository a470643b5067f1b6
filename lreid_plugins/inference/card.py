"""The card that travels with a model's folder."""

from importlib.resources import files

from lreid_plugins._utils.escaping import markdown_text
from lreid_plugins.store.model_folder import ModelConfig
from lreid_plugins.store.result import load_result
from lreid_plugins.store.run import StoredRun


def model_card(config: ModelConfig, run: StoredRun) -> str:
    from jinja2 import Environment

    matrix, facts = load_result(run.folder.path).matrix, run.setup.domains
    scores = {
        name: [matrix.score(config.step, name, metric) for metric in ("mAP", "rank1")]
        for name in (*config.sites, *run.record.unseen)
    }
    plugins = run.plugin_methods if config.feature is None else []
    plugins += [config.network["backbone"]] if config.backbone_from_plugin else []
    environment = Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["text"] = markdown_text
    source = (files(__package__) / "card.md.jinja").read_text("utf-8")
    return environment.from_string(source).render(
        config=config,
        scores=scores,
        generated=[name for name in scores if facts[name].generated],
        data=run.settings.data,
        plugins=plugins,
        has_origin=run.record.started_from is not None,
    )
