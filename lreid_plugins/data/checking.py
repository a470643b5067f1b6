"""`data check` for several domains. It needs no Avalanche, which is slow to import."""

from collections.abc import Mapping, Sequence
from typing import Any

from lreid_plugins._utils import PathLike, UserError, refuse
from lreid_plugins.config.layers import build_settings
from lreid_plugins.data.audit import Audit, audit
from lreid_plugins.data.sources import DomainLike, DomainLoader, find_data_root, split_name
from lreid_plugins.plugins.registry import PluginLike, Registry


def check_data(
    *domains: DomainLike,
    data_root: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginLike] = (),
) -> list[Audit]:
    """Each domain's counts, the problems that would stop a run, and warnings about its scores.

    Args:
        domains: anything that `load_domain` takes. One that cannot be read at all is refused.
        data_root: where the named data sets are. Default: LREID_DATA_ROOT.
        settings: dotted names, as after --set.
        plugins: plugin files that register data sets.
    """
    audits, problems = audit_all(domains, data_root, settings, plugins)
    refuse("Some data cannot be read:", problems)
    return audits


def audit_all(
    domains: Sequence[DomainLike],
    data_root: PathLike | None,
    settings: Mapping[str, Any] | None,
    plugins: Sequence[PluginLike],
) -> tuple[list[Audit], list[str]]:
    """Of the domains that can be read, and why the others cannot."""
    chosen, audits, problems = build_settings(settings), [], []
    loader = DomainLoader(Registry(plugins), find_data_root(data_root), chosen.data)
    for source in domains:
        dataset = split_name(source)[1].lower() if isinstance(source, str) else None
        try:
            audits.append(audit(loader.load(source), chosen, dataset))
        except UserError as error:
            problems.append(str(error))
    return audits, problems
