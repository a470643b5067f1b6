"""A track site's proposed people, as a file that a user can correct."""

import csv
import io
import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lreid_plugins._utils import PathLike, UserError, absolute, refuse, write_bytes
from lreid_plugins._utils.escaping import csv_text
from lreid_plugins._utils.threads import in_threads
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.loading.images import read_image
from lreid_plugins.data.readers.links import MODEL_LABELLED
from lreid_plugins.data.readers.manifest_rows import SITE_MANIFEST
from lreid_plugins.data.record import identities
from lreid_plugins.data.sources import DomainLoader
from lreid_plugins.data.splitting import by_identity
from lreid_plugins.data.verify import check_domain
from lreid_plugins.inference.embedder import ModelLike, as_embedder
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.store.domains import StoredDomains
from lreid_plugins.store.outputs import check_output
from lreid_plugins.tracks.linking import link_site

COLUMNS = ("person", "camera", "tracklet", "confidence", "labelled_by", "recording", "site")


class LinkedTrack(NamedTuple):
    person: str
    camera: str
    tracklet: str
    confidence: float | None
    """None for a track that is linked to no other."""
    images: list[Path]
    recording: str


def propose_links(
    model: ModelLike, site: PathLike, output: PathLike | None = None
) -> list[LinkedTrack]:
    """Each track of a site with its model-labelled person, the least certain people first.

    Args:
        model: a run, a model's folder, a hub id, or an `Embedder` for another step or device.
        site: a track site's folder or manifest, or its name in the run.
        output: a new CSV file. Once it is corrected, it is a domain with person labels.
    """
    file = absolute(output) if output else None
    if file:
        if file.exists():
            raise UserError(f"{output} exists, and may hold your corrections. Choose another.")
        check_output(file)
    embedder = as_embedder(model)
    run = embedder.run
    if run and site in run.setup.domains and not absolute(site).exists():
        domain = StoredDomains(run, None, ()).restore(str(site))[1]
    else:
        domain = DomainLoader(embedder.registry, None, DataSettings()).load(Path(site))
    if not domain.is_track_site or domain.root is None:
        raise UserError(f"{site} has people already. Give a track site: see `data import`.")
    refuse(f"{domain.name} cannot be linked:", check_domain(domain)[1])
    assert embedder.module.network is not None
    stripes = StageDescriptor(embedder.module.network).eval()

    def describe(places: Tensor) -> Tensor:
        def pixels(place: int) -> Tensor:
            return embedder.resized(read_image(domain, domain.train[place].path))

        return torch.cat(list(embedder.describe(in_threads(pixels, places.tolist()), stripes)))

    links, records = link_site(domain, describe, whole=True), by_identity(domain.train)
    doubt: dict[int, float] = {}
    for person, confidence in zip(*links, strict=True):
        doubt[person] = min(doubt.get(person, 2.0), 2.0 if confidence is None else confidence)
    rank = {person: n for n, person in enumerate(sorted(doubt, key=doubt.__getitem__), start=1)}
    rows = sorted(zip(identities(domain.train), *links, strict=True), key=lambda row: rank[row[1]])
    found = []
    for track, person, confidence in rows:
        first = records[track][0]
        recording, _, tracklet = str(first.tracklet).rpartition("/")
        paths = [domain.root / record.path for record in records[track]]
        name = f"p{rank[person]}"
        found.append(LinkedTrack(name, str(first.camera), tracklet, confidence, paths, recording))
    if file:
        _write(
            found, domain.listed_in[0] if domain.listed_in else domain.root / SITE_MANIFEST, file
        )
    return found


def _write(tracks: list[LinkedTrack], manifest: Path, output: Path) -> None:
    site = Path(os.path.relpath(manifest, output.parent)).as_posix()
    site = site if site.startswith(".") else f"./{site}"
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS)
    for track in tracks:
        confidence = "" if track.confidence is None else f"{track.confidence:.3f}"
        labels = map(csv_text, (track.person, track.camera, track.tracklet))
        writer.writerow([*labels, confidence, MODEL_LABELLED, csv_text(track.recording), site])
    write_bytes(output, text.getvalue().encode())
