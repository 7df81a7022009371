"""`mechgroup list`."""

import json
import tomllib

from mechgroup.cli.options import AsJson
from mechgroup.cli.printing import show
lazy import mechgroup_checkpoints


def list_bundled(as_json: AsJson = False) -> None:
    """Print the bundled runs and studies."""
    runs = {}
    for name, folder in mechgroup_checkpoints.runs().items():
        record = json.loads((folder / "run.json").read_bytes())
        how = "{model}, {preset} preset, seed {seed}, {steps:,} steps".format(**record["config"])
        runs[name] = f"{record['group']['name']} {how}"
    studies = {
        name: tomllib.loads(plan.read_text())["description"]
        for name, plan in mechgroup_checkpoints.studies().items()
    }
    lines = [
        line
        for title, items in (("Runs", runs), ("Studies", studies))
        for line in (title, *(f"  {name:<18}{about}" for name, about in items.items()))
    ]
    show(as_json, {"runs": runs, "studies": studies}, *lines)
