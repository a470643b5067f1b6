"""What each row of a study cost to tune, to train and to use."""

from collections.abc import Collection, Sequence

from lreid_plugins.reporting.captions import row_label, trials_of
from lreid_plugins.reporting.study import Group
from lreid_plugins.reporting.table import Cell, Table, amount, percent
from lreid_plugins.store.records import Trial

OF_TRAINING = {
    "training (min)": ("train_seconds", 1 / 60),
    "CPU time (min)": ("train_cpu_seconds", 1 / 60),
    "peak memory (MB)": ("peak_memory_bytes", 1e-6),
    "trained parameters (M)": ("trained_parameters", 1e-6),
    "model (MB)": ("model_bytes", 1e-6),
    "also kept (MB)": ("method_bytes", 1e-6),
}
OF_AN_IMAGE = {
    "test parameters (M)": ("test_parameters", 1e-6),
    "multiply-adds (G)": ("multiply_adds", 1e-9),
    "an image (ms)": ("milliseconds", 1),
}
"""By a column's name: its key in a result's cost, and what that is multiplied by."""
TRAINING_NOTE = (
    "Times include a shared first step in full. Trained parameters are the last step's, without "
    "any further phase. Also kept: what a method holds between steps besides the model; joint "
    "training needs all the image files too."
)
IMAGE_NOTE = (
    "Test parameters, multiply-adds (FLOPs in most papers) and milliseconds are those of embedding "
    "one image alone, in float32, on the device that made the run."
)


def cost_table(groups: Sequence[Group], trials: Sequence[Trial], notes: Sequence[str]) -> Table:
    is_tuned = any(trials_of(group, trials) for group in groups)
    measured = OF_TRAINING | OF_AN_IMAGE
    columns = ["method", "seeds", *measured, "stores images"]
    if is_tuned:
        columns += ["trials", "tuning (min)"]
    rows = []
    for group in groups:
        row: list[Cell] = [row_label(group), len(group.results)]
        row += [amount(_costs(group, key), scale) for key, scale in measured.values()]
        row.append("yes" if group.first.cost["stores_images"] else "no")
        if is_tuned:
            row += [len(trials_of(group, trials)), _minutes(trials_of(group, trials))]
        rows.append(row)
    return Table("cost", "Cost", columns, rows, [TRAINING_NOTE, IMAGE_NOTE, *notes])


def _costs(group: Group, key: str) -> Collection[float]:
    return group.by_seed(lambda result: result.cost.get(key)).values()


def _minutes(trials: Sequence[Trial]) -> Cell:
    """Of training, in those that did not fail."""
    seconds = [trial.get("train_seconds") or 0.0 for trial in trials]
    return amount([sum(seconds)], 1 / 60) if any(seconds) else None


def tuning_table(trials: Sequence[Trial]) -> Table:
    rows: list[list[Cell]] = [
        [
            trial["label"],
            ", ".join(f"{name}={value}" for name, value in trial["settings"].items()),
            percent(trial["validation_mAP"]),
            _minutes([trial]),
            "yes" if trial["chosen"] else "",
        ]
        for trial in trials
    ]
    note = (
        "The mean over the seen domains' held-out identities after the last step, with the first "
        "seed. No trial was scored on test data. A trial without a score failed."
    )
    columns = ["method", "settings", "validation mAP", "training (min)", "chosen"]
    return Table("tuning", "Trials of the grid (%)", columns, rows, [note])
