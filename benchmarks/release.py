"""The time to an answer, beside that of version 0.1.0. Needs the project's git history.

Each piece of work has a new process, which imports one version or the other. Start-up is left out, apart from a
study's workers. `python benchmarks/release.py WORD ...` does only the rows that have one of the words.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from timing import duration, row, table

ROOT = Path(__file__).parent.parent
RELEASE = "443a54d"
PROGRAM = """
import resource, time, warnings
import safetensors.torch
import mechgroup as mg
warnings.simplefilter("ignore")
mg.train("C5", steps=2)
{setup}
started = time.perf_counter()
{work}
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


class Case(NamedTuple):
    work: str
    setup: str = ""
    # For the release: a part of the work whose cost is the same throughout, and how many such parts there are.
    # With no parts, the release would take too long and is left out.
    part: str | None = None
    parts: int = 1
    old_setup: str | None = None


def training(group: str, parts: int = 1) -> Case:
    part = f"mg.train('{group}', steps={1000 // parts})"
    return Case(f"assert mg.train('{group}', out='../{group}').generalised", part=part, parts=parts)


def explaining(group: str) -> Case:
    """The release cannot open today's runs, so it gets their weights, and is spared their snapshots."""
    weights = f"weights = safetensors.torch.load_file('../{group}/weights.safetensors')"
    untrained = f"run = mg.train('{group}', steps=0, width=len(weights['W_in']), snapshot_every=0)"
    return Case(
        "mg.explain(run, 'report')",
        setup=f"run = mg.train('{group}', out='../{group}')",
        old_setup=f"{weights}; {untrained}; run.model.load_state_dict(weights)",
    )


def studying(groups: list[str], seeds: int) -> Case:
    arms = {f"arm{k}": {"group": group, "seeds": seeds} for k, group in enumerate(groups)}
    return Case(f"mg.study({{'arms': {arms}}}, 'study', workers=2)")


CASES = {
    "train S5": training("S5"),
    "train C360": training("C360", parts=10),
    "train S6": training("S6", parts=20),
    "train the C113 transformer": Case("assert mg.train('C113', model='transformer').generalised"),
    "a study of 200 runs of order 24": studying(["S4", "C24", "D12", "C2xA4", "C4xS3"], seeds=40),
    **{f"explain {group}": explaining(group) for group in ("C2^7", "C360", "D200", "S6")},
    "explain C1024": Case("mg.explain(run, 'report')", "run = mg.train('C1024')", parts=0),
    "read an 8,192-cycle": Case("mg.group(cycle)", "cycle = str(tuple(range(1, 8193)))"),
    "find C8192's irreps": Case("group.irreps", "group = mg.group('C8192')"),
}


def timed(source: Path, setup: str, work: str, inside: Path) -> tuple[float, float]:
    """Seconds, and peak gigabytes."""
    paths = os.pathsep.join(str(source / package) for package in ("", "hooks", "checkpoints"))
    printed = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(setup=setup, work=work)],
        cwd=tempfile.mkdtemp(dir=inside),
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    spent, peak = map(float, printed.split())
    return spent, peak


def against_the_release(words: tuple[str, ...] = ("",)) -> None:
    table("The time to an answer", "work", "0.1.0", "today", "times faster", "peak GB")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as name, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        folder = Path(name)
        files.extractall(folder / "release", filter="data")
        for title, case in CASES.items():
            if not any(word in title for word in words):
                continue
            today, peak = timed(ROOT.absolute(), case.setup, case.work, folder)
            if not case.parts:
                row(title, "", duration(today), "", f"{peak:.1f}")
                continue
            part, _ = timed(folder / "release", case.old_setup or case.setup, case.part or case.work, folder)
            then = part * case.parts
            scaled = f" ({case.parts} x {duration(part)})" if case.parts > 1 else ""
            row(title, duration(then) + scaled, duration(today), f"{then / today:.1f}", f"{peak:.1f}")


if __name__ == "__main__":
    against_the_release(tuple(sys.argv[1:]) or ("",))
