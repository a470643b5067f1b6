"""Telling whether two runs were set up alike."""

from collections.abc import Mapping
from typing import Any

from lreid_plugins.config.settings import NO_EFFECT_ON_SCORES, Settings, flatten

# Trials and shared first steps are filed under a digest of `deciding`. So a new setting is left out
# of it while it has the value that earlier releases behaved by.
ADDED_SETTINGS = {
    "model.unit_filters": False,
    "model.drop_path": 0.0,
    "model.test_feature": "embedding",
    "data.validation_cameras": "mixed",
    "augment.colour": 0.0,
    "train.even_repeats": False,
    "train.mix_domains": True,
    "train.clip": None,
}


def deciding(setup: Mapping[str, Any]) -> dict[str, Any]:
    """What decides a run's scores, as flat names. Paths and names of recipes do not."""
    # Validating fills in the defaults of settings that an older release did not have.
    settings = flatten(Settings.model_validate(setup["settings"]).model_dump(mode="json"))
    as_before = [name for name, value in ADDED_SETTINGS.items() if settings[name] == value]
    ignored = (*NO_EFFECT_ON_SCORES, "model.weights", *as_before)
    return {
        "strategy": "+".join(setup["options"]),
        "starting weights": setup["weights"],
        "domains": list(setup["domains"]),
        **{name: value for name, value in settings.items() if not name.startswith(ignored)},
        **flatten(setup["options"]),
        **{f"data of {name}": facts["fingerprint"] for name, facts in setup["domains"].items()},
        **{f"revision of {n}": r for n, r in setup.get("revisions", {}).items() if r != 1},
        **{f"source of {name}": source for name, source in setup["sources"].items()},
    }


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    return [
        f"{name}: {stored.get(name, 'unset')} in the run, {asked.get(name, 'unset')} now"
        for name in {**stored, **asked}
        if stored.get(name) != asked.get(name)
    ]


def changes(manifest: Mapping[str, Any], setup: Mapping[str, Any], seed: int) -> list[str]:
    """How a setup differs from a stored run's. Changed code is judged apart."""
    code: dict[str, Any] = {"sources": {}, "revisions": {}}
    stored = deciding({**manifest["setup"], **code}) | {"seed": manifest["seed"]}
    return differences(stored, deciding({**setup, **code}) | {"seed": seed})
