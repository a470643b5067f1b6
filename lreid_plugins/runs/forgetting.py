"""Taking purged domains out of the models of a method that keeps something of each domain."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lreid_plugins._utils import UserError
from lreid_plugins._utils.files import NewerFormatError
from lreid_plugins.compute.devices import resolve_device
from lreid_plugins.evaluation.matrix import Row
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.runs.scorer import Scorer
from lreid_plugins.store.checkpoint import read_checkpoint, write_checkpoint
from lreid_plugins.store.domain_states import DomainStates
from lreid_plugins.store.domains import StoredDomains
from lreid_plugins.store.result import Result
from lreid_plugins.store.run import CPU, StoredRun
from lreid_plugins.store.saved_feature import KEY, SavedFeature, saved_feature
from lreid_plugins.training.evaluating import KeptDescriptors
from lreid_plugins.training.plugin import StrategyPlugin
from lreid_plugins.training.streams import build_scenario


class Forgetting:
    """`domains` are those of the purged ones that the run has begun to learn."""

    def __init__(self, run: StoredRun, domains: Sequence[str]) -> None:
        self.run, self.record, self.domains = run, run.record, domains
        self.names = list(run.record.per_domain_state) if domains else []
        run.methods(self.names)  # A method whose plugin is missing is refused now.
        self._states = DomainStates(run.folder, run.record)
        self._methods: dict[str, list[StrategyPlugin]] = {}
        self._rewritten: set[tuple[str, str]] = set()

    def rewrite_checkpoints(self) -> list[Path]:
        """Returns those that were damaged, and so had to be removed."""
        if not self.names:
            return []
        folder, damaged = self.run.folder, []
        steps = map(folder.model, folder.saved_steps())
        for path in (*steps, *sorted(folder.branch_points()), *folder.resume_points()):
            try:
                state = read_checkpoint(path)
            except NewerFormatError:
                raise
            except UserError:
                damaged.append(path)
                continue
            self._rewrite(path, state)
        for domain in self.domains:
            for name in self.names:
                if (domain, name) not in self._rewritten:  # No checkpoint has it any more.
                    folder.domain_state(domain, name).unlink(missing_ok=True)
        for path in damaged:
            path.unlink()
        return damaged

    def _rewrite(self, path: Path, state: dict[str, Any]) -> None:
        state = self._states.put_back(state)
        parts = [part for part in (state, state["start"]) if part]
        changed = [self._forget(part["plugins"], len(part["learned"])) for part in parts]
        if not any(changed):
            return
        if KEY in state:
            state[KEY] = self._feature_after(state)._asdict()
        write_checkpoint(path, self._states.taken_out(state))

    def _feature_after(self, state: dict[str, Any]) -> SavedFeature:
        """Nothing may stop a purge. Without a description and a probe, the methods build it."""
        if state[KEY]["description"] is None:
            return SavedFeature()
        try:
            feature = self.run.feature_by_methods(len(state["learned"]), state, CPU)
        except UserError:
            return SavedFeature()
        probe = Encoder(feature, self.run.settings).probe()
        return saved_feature(feature, state)._replace(probe=probe)

    def _forget(self, plugins: dict[str, Any], step: int) -> bool:
        """In place, with that step's own options. Returns whether it had any of the domains."""
        changed = False
        for method in self._methods_at(step):
            if method.name not in plugins:
                continue
            method.load_state_dict(plugins[method.name])
            held = [d for d in self.domains if d in getattr(method, method.per_domain_state)]
            for domain in held:
                method.forget_domain(domain)
                if (domain, method.name) not in self._rewritten:
                    entry = getattr(method, method.per_domain_state)[domain]
                    self._states.write(domain, method.name, entry)
                    self._rewritten.add((domain, method.name))
            if held:
                plugins[method.name], changed = method.state_dict(), True
        return changed

    def _methods_at(self, step: int) -> list[StrategyPlugin]:
        """Steps with the same options share them, so a method may build on its last solution."""
        run = self.run.at(step)
        return self._methods.setdefault(repr(run.setup.options), run.methods(self.names))

    def _changed_steps(self, result: Result) -> list[int]:
        """Those whose test feature changes."""
        if not set(self.names) & set(self.record.own_network):
            return []
        first = min(map(self.record.step_of, self.domains))
        return [step for step in sorted(result.matrix.rows) if step >= first]

    def retire_scores(self, result: Result) -> None:
        """The models that they describe are about to go. Their digests still tell old features."""
        rows, is_repeat = result.matrix.rows, set(self.domains) <= set(self.record.purged)
        for step in self._changed_steps(result):
            row = rows[step]
            if row.before_purge and (is_repeat or row.model is None):
                continue
            earlier = [*row.before_purge, replace(row, before_purge=[])]
            if self.record.purged and not row.before_purge:  # The row may be older than its model.
                with suppress(UserError):
                    earlier.append(Row(row.trained_on, model=self.run.encoder(step, CPU).weights))
            rows[step] = Row(row.trained_on, dict.fromkeys(row.scores), before_purge=earlier)

    def score_again(self, result: Result) -> None:
        """Wherever the test images are still there. The rest stays null."""
        steps = self._changed_steps(result)
        if not steps:
            return
        domains = StoredDomains(self.run, None, ()).usable((), ())
        seen = [domains[name] for name in result.seen]
        unseen = [domains[name] for name in result.unseen]
        scenario = build_scenario(seen, unseen, self.run.settings.data, already_learned=len(seen))
        scorer = Scorer(self.run, scenario, result.matrix, None)
        device, kept = resolve_device(None), KeptDescriptors()
        for step in steps:
            row = result.matrix.rows[step]
            row.scores = {name: cell for name, cell in row.scores.items() if cell}
            scorer.complete_row(step, device, kept)
        scorer.drop_outdated_samples()
        result.write()
