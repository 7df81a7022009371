"""Damage descriptions of groups at random: `python tests/fuzz_groups.py SECONDS`.

Each must give a group or a GroupError, within seconds. A damaged labelled table must give the original group or
an error, since a few changed characters cannot make another group of it.
"""

import random
import sys
import time
import traceback
from collections import Counter

import torch
from test_group_input import DESCRIPTIONS, SAVED, SPELLINGS, labelled_s3

import mechgroup as mg

PIECES = [
    *"()[]{}<>|,;:\"'\n\t\r 0123456789abeSCx^-=*+./\\#_\0\u00b2\u2212\u0663",
    "-1",
    "99999999999",
    "1e9",
    "null",
    "^-",
    "[[",
    "]]",
]


def damaged(text, draw):
    for _ in range(draw.choice([1, 1, 2, 4])):
        start, other = draw.randrange(len(text) + 1), draw.randrange(len(text) + 1)
        inserted = draw.choice([draw.choice(PIECES), draw.choice(PIECES), "", text[other : other + 8]])
        text = text[:start] + inserted + text[start + draw.choice([0, 0, 1, 1, 5]) :]
    return text


if __name__ == "__main__":
    original, frame = labelled_s3()
    tables = [save(frame) for save in SAVED.values()]
    samples = [
        *tables,
        str(original.table.tolist()),
        *(text for texts in (*DESCRIPTIONS.values(), *SPELLINGS.values()) for text in texts),
    ]
    draw, outcomes, end = random.Random(int(sys.argv[1])), Counter(), time.monotonic() + int(sys.argv[1])
    while time.monotonic() < end:
        sample = draw.choice(samples)
        text, started, outcome = damaged(sample, draw), time.process_time(), "a group"
        try:
            group = mg.group(text)
            some = group.table[:4]
            if not torch.equal(group.table[some[:, :99]], some[:, group.table[:99]]) or (
                sample in tables and group != original
            ):
                outcome = "WRONG GROUP"
        except mg.GroupError:
            outcome = "refused"
        except Exception:
            outcome = "CRASH " + " ".join(traceback.format_exc().splitlines()[-4:])[:300]
        if time.process_time() - started > 5:
            outcome = "SLOW"
        outcomes[outcome] += 1
        if outcome[0].isupper() and outcomes[outcome] <= 5:
            print(outcome, repr(text), flush=True)
    print(dict(outcomes))
    sys.exit(any(outcome[0].isupper() for outcome in outcomes))
