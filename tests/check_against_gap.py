"""Compare irreps and subgroups with GAP's for every group up to an order: `python tests/check_against_gap.py 63`."""

import json
import subprocess
import sys

from test_groups import complex_irreps

import mechgroup as mg

SCRIPT = """
SetPrintFormattingStatus("*stdout*", false);;
for n in [1..%d] do for G in AllSmallGroups(n) do
  table := CharacterTable(G);; classes := ConjugacyClassesSubgroups(G);;
  irreps := TransposedMat([List(Irr(table), Degree), Indicator(table, 2)]);;
  Print(String([MultiplicationTable(AsList(G)), irreps, Sum(classes, Size), Length(classes)]), "\\n");
od; od;
"""

if __name__ == "__main__":
    printed = subprocess.run(
        ["gap", "-q", "-b"], input=SCRIPT % int(sys.argv[1]), capture_output=True, text=True, check=True
    )
    lines = printed.stdout.splitlines()
    for line in lines:
        table, irreps, subgroups, classes = json.loads(line)
        group = mg.group(table)
        assert complex_irreps(group) == sorted(irreps), group
        assert (len(group.subgroups()), len(group.subgroup_classes())) == (subgroups, classes), group
        for irrep in group.irreps:
            assert (
                irrep.matrices[group.table] - irrep.matrices[:, None] @ irrep.matrices
            ).abs().max() < 1e-10, irrep
        if group.name != "unnamed":
            assert complex_irreps(mg.group(group.name)) == sorted(irreps), group
            assert len(mg.group(group.name).subgroups()) == subgroups, group
    print(f"All {len(lines)} groups agree with GAP.")
