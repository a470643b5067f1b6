"""What a method keeps of each domain: stored once, beside the checkpoints that name it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lreid_plugins.store.arrays import read_arrays, write_arrays
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import RunRecord

Entry = dict[str, Tensor]


class DomainStates:
    def __init__(self, folder: RunFolder, record: RunRecord) -> None:
        self.folder, self.attributes = folder, record.per_domain_state
        self._read: dict[tuple[str, str], Entry] = {}
        """Each checkpoint names all the entries before it, and they never change."""

    def taken_out(self, state: dict[str, Any]) -> dict[str, Any]:
        """The checkpoint with its entries emptied. Those that are new are written."""

        def store(domain: str, method: str, entry: Entry) -> Entry:
            if not self.folder.domain_state(domain, method).exists():
                self.write(domain, method, entry)
            return {}

        return self._mapped(state, store)

    def put_back(self, state: dict[str, Any]) -> dict[str, Any]:
        def read(domain: str, method: str, entry: Entry) -> Entry:
            if (domain, method) not in self._read:
                arrays = read_arrays(self.folder.domain_state(domain, method))
                self._read[domain, method] = {k: torch.from_numpy(v) for k, v in arrays.items()}
            return dict(self._read[domain, method])

        return self._mapped(state, read)

    def write(self, domain: str, method: str, entry: Entry) -> None:
        """An entry that is empty has a file too, so that a lost file is never taken for one."""
        arrays = {name: tensor.cpu().numpy() for name, tensor in entry.items()}
        write_arrays(self.folder.domain_state(domain, method), **arrays)

    def _mapped(
        self, state: dict[str, Any], change: Callable[[str, str, Entry], Entry]
    ) -> dict[str, Any]:
        plugins = dict(state["plugins"])
        for method in self.attributes.keys() & plugins.keys():
            entries = plugins[method][attribute := self.attributes[method]]
            changed = {domain: change(domain, method, entry) for domain, entry in entries.items()}
            plugins[method] = plugins[method] | {attribute: changed}
        start = state["start"] and self._mapped({"start": None} | state["start"], change)
        return state | {"plugins": plugins, "start": start}
