"""Write what `mg.describe` reads of the bundled atlas: `python checkpoints/index_atlas.py`."""

from typing import Any

import mechgroup as mg
import mechgroup_checkpoints
from mechgroup.analysis.likeness import group_fingerprint
from mechgroup.run.files import write_record
from mechgroup.run.outcome import SOLVED
from mechgroup.study.cells import Cell, cells_of
from mechgroup.study.freezing import read_study_record
from mechgroup.study.group_lists import library_groups


def atlas_choices() -> dict[str, dict[str, Any]]:
    """By order and fingerprint: the settings, and the types of irrep in each run that generalised."""
    study = mg.study.load("atlas")
    library = read_study_record(study.folder)["library"]
    cells = {cell.group: cell for cell in cells_of(study.plan)}
    types = study.circuits.groupby("run").irrep_type.unique()
    generalised = set(study.select(f"test_accuracy >= {SOLVED}"))

    def entry(cell: Cell) -> dict[str, Any]:
        choices = [sorted(types.get(name, [])) for name, _ in cell.runs() if name in generalised]
        settings = {key: cell.value(key) for key in ("neurons", "train_share", "steps", "lr", "weight_decay")}
        return {**settings, "runs": len(cell.seeds), "choices": choices}

    return {
        order: {
            group_fingerprint(group): entry(cells[group.name])
            for group in library_groups(library, int(order))
        }
        for order in library
    }


if __name__ == "__main__":
    write_record(mechgroup_checkpoints.atlas_choices(), {"orders": atlas_choices()})
