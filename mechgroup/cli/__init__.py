"""The command line. Its heavy imports are lazy, so that `--help` stays quick."""

import logging
import sys

import typer

from mechgroup.cli import bundled, groups, runs, studies

app = typer.Typer(
    help="Find out how small networks learn group multiplication.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("explain")(runs.explain)
app.command("train")(runs.train)
app.command("group")(groups.describe_group)
app.command("study")(studies.study)
app.command("list")(bundled.list_bundled)


def main() -> None:
    logger = logging.getLogger("mechgroup")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO if sys.stderr.isatty() else logging.WARNING)
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"mechgroup: {' '.join(str(error).split())}")
