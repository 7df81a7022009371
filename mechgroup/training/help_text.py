"""`help(mg.train)` lists the presets and the settings, each taken from where it is defined."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from mechgroup.run.config import Config
from mechgroup.training.presets import PAPERS, PURPOSES, RECORDS

_WIDTH = 100


def with_presets_and_settings[Function: Callable[..., Any]](function: Function) -> Function:
    """Put both lists into the docstring, before what the function returns."""
    presets = "".join(_item(name, _preset(name)) for name in PURPOSES)
    left_out = {*inspect.signature(function).parameters, *RECORDS}
    settings = "".join(_item(name, text) for name, text in _settings().items() if name not in left_out)
    lists = f"The presets:\n\n{presets}\nThe settings:\n\n{settings}\nReturns:"
    function.__doc__ = (inspect.getdoc(function) or "").replace("Returns:", lists)
    return function


def _preset(name: str) -> str:
    values = ", ".join(f"{key}={value!r}" for key, value in PAPERS.get(name, {}).items())
    return f"{PURPOSES[name]} Where it differs from `mg.Config()`: {values}." if values else PURPOSES[name]


def _settings() -> dict[str, str]:
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(Config) or "", re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def _item(name: str, text: str) -> str:
    return textwrap.fill(f"- `{name}`: {text}", _WIDTH, subsequent_indent="  ") + "\n"
