"""Telling whether two runs were set up alike, whichever releases stored them."""

from collections.abc import Sequence
from typing import Any

from lreid_plugins.config.layers import flatten
from lreid_plugins.config.settings import affects_scores
from lreid_plugins.store.records import RunRecord, Setup, Terms


def deciding(setup: Setup, peers: Sequence[Setup] = ()) -> dict[str, Any]:
    """What decides a run's scores, as flat names. Paths and names of recipes do not.

    An option that only its `peers` know gets the value that they say its absence means.
    """
    terms = {name: term for each in (setup, *peers) for name, term in each.terms.items()}
    values = {k: v for k, v in setup.parsed_settings().dotted().items() if affects_scores(k)}
    for method, stored in setup.options.items():
        options = {name: t.absent for name, t in terms.items() if name.startswith(f"{method}.")}
        options |= {f"{method}.{name}": value for name, value in stored.items()}
        values |= {k: v for k, v in options.items() if terms.get(k, Terms()).affects_scores}
        values[f"revision of {method}"] = setup.revisions.get(method, 1)
    known = all(f.attributes is not None for s in (setup, *peers) for f in s.domains.values())
    for name, facts in setup.domains.items():
        if known and facts.attributes:
            values[f"attributes of {name}"] = facts.attributes
    return {
        "strategy": "+".join(setup.options),
        "starting weights": setup.weights,
        "domains": list(setup.domains),
        **flatten(values),
        **{f"data of {name}": facts.fingerprint for name, facts in setup.domains.items()},
        **{f"settings on {name}": changes for name, changes in setup.step_settings.items()},
        **{f"source of {name}": source for name, source in setup.sources.items()},
    }


def changes(record: RunRecord, setup: Setup, seed: int, **more: tuple[Any, Any]) -> list[str]:
    """How a setup, and `more` pairs, differ from a stored run's. Changed code is judged apart."""

    def compared(side_setup: Setup, side: int) -> dict[str, Any]:
        plain = side_setup.model_copy(update={"sources": {}, "revisions": {}})
        pairs = {"seed": (record.seed, seed), **more}
        values = deciding(plain, [record.setup, setup])
        values["from plugins"] = sorted(side_setup.sources)
        return values | {name: pair[side] for name, pair in pairs.items()}

    stored, asked = compared(record.setup, 0), compared(setup, 1)
    return [
        f"{name}: {stored.get(name, 'unset')} in the run, {asked.get(name, 'unset')} now"
        for name in stored | asked
        if stored.get(name) != asked.get(name)
    ]
