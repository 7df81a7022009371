import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    if "MECHGROUP_REFERENCE" not in os.environ:
        pytest.skip(
            "MECHGROUP_REFERENCE does not name the folder of the authors' checkpoints and GAP's output"
        )
    return Path(os.environ["MECHGROUP_REFERENCE"])
