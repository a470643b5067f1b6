"""Removing what a run holds of one site's people."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, unknown
from lreid_plugins._utils.files import cache_folder
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.result import load_result
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.study_folder import FIGURES, REPORT_PAGE, StudyFolder


@dataclass(frozen=True)
class Purged:
    removed: list[Path]
    consequences: list[str]


def purge(run: PathLike, domain: str) -> Purged:
    """It needs no plugin and no data, and can be repeated if it is interrupted."""
    folder = RunFolder(run)
    with folder.locked():
        record = folder.record()
        if domain not in record.setup.domains:
            raise unknown("domain of this run", domain, record.setup.domains)
        result = load_result(run) if folder.results.exists() else None
        consequences = [
            f"{domain} can no longer be scored from this run's split or stored gallery. Later "
            "steps give it null, and reports leave it out of the feature figures.",
            "Searches embed their galleries again.",
        ]
        # Which site a searched gallery or a report's pictures show is not recorded, so all go.
        targets = [*_prepared_crops(folder, domain), folder.searches, *folder.files_of(domain)]
        for place in _report_folders(folder):
            targets += [
                place / REPORT_PAGE,
                *place.glob(f"{FIGURES}/*matches*"),
                *place.glob(f"{FIGURES}/*tsne*"),
            ]
        if result and result.cost["stores_images"] and result.matrix.is_sequence:
            targets += folder.resume_points()
            consequences.append("The method's stored images are gone: the run cannot be extended.")
        if not (result and result.finished):
            consequences.append(f"The run is unfinished, and cannot resume if it needs {domain}.")

        record.purged = sorted({*record.purged, domain})
        record.setup.domains[domain].train_identities = None
        folder.write_record(record)
        if result and domain in result.setup["domains"]:
            result.setup["domains"][domain]["train_identities"] = None
            result.write()
        removed = [target for target in targets if target.exists()]
        for target in removed:
            (shutil.rmtree if target.is_dir() else Path.unlink)(target)
    consequences.append(
        "The weights remain, and were trained on these people if the domain was seen. So do the "
        "scores, a method's learned state, the site's own files, and any copy, export or "
        "report elsewhere."
    )
    return Purged(removed, consequences)


def _report_folders(folder: RunFolder) -> list[Path]:
    study = folder.path.resolve().parent.parent
    return [folder.path, *([study] if StudyFolder(study).file.exists() else [])]


def _prepared_crops(folder: RunFolder, domain: str) -> list[Path]:
    try:
        ways = StoredSplit.read(folder.split(domain)).root
    except UserError:
        return []
    roots = [Path(ways["absolute"]).resolve()] if ways else []
    return [root for root in roots if root.parent == (cache_folder() / "prepared").resolve()]
