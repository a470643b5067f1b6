"""What a run's models have seen, from the digests in its splits."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from lreid_plugins._utils import UserError
from lreid_plugins.data.seen import Seen
from lreid_plugins.data.verify import CheckedDomain
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import RunRecord, StartedFrom
from lreid_plugins.store.splits import StoredSplit


def seen_by(folder: RunFolder, record: RunRecord, step: int) -> Seen:
    """By the model after `step`."""
    seen = inherited(record.started_from)
    learned = record.matrix({}).learned_by(step)
    for name in [*learned, *record.unseen]:
        split = None if name in record.purged else _split(folder, name)
        if split:
            seen.add(split.checked(), record.site_of(name), learned=name in learned)
        elif name in learned and (record.trains or name not in record.purged):
            seen.unknown.append(name)
    return seen


def started_from(folder: RunFolder, step: int) -> StartedFrom:
    """What a run must note of the one whose weights it begins with."""
    record = folder.record()
    learned = record.matrix({}).learned_by(step) if record.trains else []
    return StartedFrom(
        path=str(folder.path.absolute()),
        fingerprints={name: record.setup.domains[name].fingerprint for name in learned},
        before=record.started_from,
    )


def inherited(origin: StartedFrom | None) -> Seen:
    """The people that the starting weights were trained on, where their run still knows them."""
    if origin is None:
        return Seen()
    seen = inherited(origin.before)
    for name, fingerprint in origin.fingerprints.items():
        split = _split(RunFolder(origin.path), name)
        checked = split and split.checked()
        if checked and checked.fingerprint == fingerprint:
            seen.trained.add(name, checked.domain.train, checked.contents)
        else:
            seen.unknown.append(f"{name} of {origin.path}")
    return seen


def sharing_images(folder: RunFolder, record: RunRecord, names: Collection[str]) -> list[str]:
    """The run's other domains that have any image of these."""
    splits = {name: split for name in record.setup.domains if (split := _split(folder, name))}
    images = {image for name in names if name in splits for image in splits[name].contents.values()}
    others = (name for name in splits if name not in names)
    return [name for name in others if not images.isdisjoint(splits[name].contents.values())]


def lies_at(folder: RunFolder, record: RunRecord, site: str, checked: CheckedDomain) -> bool:
    """Whether a domain is in the place of one of a site's visits, or has any of their images."""
    root, images = checked.domain.root, set(checked.contents.values())
    for name in record.setup.domains:
        split = _split(folder, name) if record.site_of(name) == site else None
        if split:
            if root and split.root and Path(split.root["absolute"]).resolve() == root.resolve():
                return True
            if not images.isdisjoint(split.contents.values()):
                return True
    return False


def same_name_error(name: str, place: object) -> UserError:
    return UserError(
        f"The run has a site named {name!r}, from another place and with other images. If this is "
        f"the same site, write {name}={place}. If not, give it another name, as in NAME={place}."
    )


def _split(folder: RunFolder, name: str) -> StoredSplit | None:
    with suppress(UserError):
        return StoredSplit.read(folder.split(name))
    return None
