"""Shared by the tests and the docstring examples."""

import pytest
import torch
from hypothesis import settings

import mechgroup as mg

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_for_examples(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(mg=mg, torch=torch, tmp_path=request.getfixturevalue("tmp_path"))
