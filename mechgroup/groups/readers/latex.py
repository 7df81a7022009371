"""Turn LaTeX into plain text, or into a table's cells, with pylatexenc."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pylatexenc import latex2text, latexwalker, macrospec

from mechgroup.groups.limits import MAX_LATEX_CHARACTERS, GroupError

# Any backslash but that of Magma's literal list, \[2, 3, 1].
_COMMAND = re.compile(r"\\[^\[]")
# Each environment, with its arguments as pylatexenc writes them: "{" is required, and "[" optional.
_TABLES = {"array": "[{", "tabular": "[{", "longtable": "[{", "tabularx": "{[{", "matrix": ""}
_TABLE_START = re.compile(rf"\\begin\s*\{{({'|'.join(_TABLES)})\}}")
_BARE_ROW = re.compile(r"&[^&\n]*\\\\\s")
_MATRICES = ("matrix", "pmatrix", "bmatrix", "smallmatrix", "psmallmatrix")

# What pylatexenc lacks, or renders in another way than a reader of groups needs.
_SIZES = [size + side for size in ("big", "Big", "bigg", "Bigg") for side in ("", "l", "r", "m")]
_SILENT = {
    **dict.fromkeys([*_SIZES, "left", "right", "middle", "displaystyle", "textstyle"], ""),
    **dict.fromkeys(["rm", "bf", "it", "sf", "tt", "bfseries", "hline", "vline"], ""),
    **dict.fromkeys(["toprule", "midrule", "bottomrule"], "["),
    **dict.fromkeys(["cline", "cmidrule", "hhline", "label", "tag", "noalign"], "{"),
    **dict.fromkeys(["color", "cellcolor", "rowcolor", "caption"], "[{"),
    **dict.fromkeys(["diagbox", "backslashbox"], "[{{"),
}
_SHOW_LAST_ARGUMENT = {
    **dict.fromkeys(["mbox", "textsf", "texttt", "bm", "boldsymbol", "mathbin", "mathrel", "mathop"], "{"),
    "operatorname": "*{",
    "multicolumn": "{{{",
}
_SIGNS = {
    **{name: name for name in ("Z", "F", "GF", "GL", "SL", "PGL", "PSL", "AGL", "Aff", "Sym", "Alt")},
    **{name: name for name in ("Dic", "Dih", "SD", "QD", "He", "Heis", "id")},
    **{"ZZ": "Z", "FF": "F", "colon": ":", "coloneqq": ":=", "lt": "<", "gt": ">", "|": "|"},
    **dict.fromkeys(["thinspace", "enspace", "\n"], " "),
    # A wide space may part two relations or generators, and so may a new line.
    **dict.fromkeys(["quad", "qquad"], "\n"),
}


def has_table(text: str) -> bool:
    """Whether the text is one array or tabular, or the rows of one, as opposed to a formula with arrays in it."""
    if "\\begin" not in text:
        return _BARE_ROW.search(text) is not None
    return len(_TABLE_START.findall(text)) == 1 and "\\langle" not in text


def has_matrix(text: str) -> bool:
    return "matrix}" in text


def to_text(text: str) -> str:
    """A formula with Unicode's signs in place of commands. Braces stay, since a^{bc} is not a^bc."""
    if not _COMMAND.search(text):
        return text
    plain = _render(_parse(text), keep_braces=True)
    # Braces that held a font's switch, as in {\rm SL}, or one subscript, as in s_{1}.
    return re.sub(r"(?<=_)\{(\w+)\}|(?<![\^_])\{\s*([^\W\d]+)\s*\}", r"\1\2", plain)


def table_rows(text: str) -> list[tuple[int, list[str]]]:
    """The number and the cells of each row of the first table. The document around it is not read."""
    start = _TABLE_START.search(text)
    if start is None:
        return table_rows(f"\\begin{{matrix}} {text}\n\\end{{matrix}}")
    end = re.compile(rf"\\end\s*\{{{start[1]}\}}").search(text, start.end())
    if end is None:
        raise GroupError(rf"The LaTeX has no \end{{{start[1]}}}. Is the text cut short?")
    environment = _parse(text[start.start() : end.end()])[0]
    return list(enumerate(_cells(environment), start=1))


def _parse(text: str) -> list[Any]:
    if len(text) > MAX_LATEX_CHARACTERS:
        raise GroupError(f"The LaTeX is longer than {MAX_LATEX_CHARACTERS:,} characters, which is the limit.")
    without_dollars = re.sub(r"(?<!\\)\$", "", text)
    walker = latexwalker.LatexWalker(without_dollars, _parsing_context(), tolerant_parsing=False)
    with _as_refusal():
        return walker.get_latex_nodes()[0]


class _Renderer(latex2text.LatexNodes2Text):
    def macro_node_to_text(self, node: Any) -> str:
        """Refuse a command without its argument, for which pylatexenc logs a warning and gives its template."""
        template = self.latex_context.get_macro_spec(node.macroname).simplify_repl
        has_arguments = node.nodeargd and node.nodeargd.argnlist
        if isinstance(template, str) and re.search(r"%[s(]", template) and not has_arguments:
            raise GroupError(f"The LaTeX command \\{node.macroname} lacks its argument.")
        return super().macro_node_to_text(node)


def _render(nodes: list[Any], keep_braces: bool) -> str:
    renderer = _Renderer(
        _text_context(), strict_latex_spaces=True, keep_braced_groups=keep_braces, keep_braced_groups_minlen=0
    )
    with _as_refusal():
        return renderer.nodelist_to_text(nodes)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except latexwalker.LatexWalkerError as error:
        cause = str(error).partition("\n")[0]
        raise GroupError(f"Cannot read this as LaTeX: {cause}.") from None
    except RecursionError:
        raise GroupError("The LaTeX is nested too deeply.") from None
    except AttributeError, LookupError, TypeError:  # What pylatexenc raises for these
        raise GroupError("Cannot read this as LaTeX: a command lacks its argument.") from None


def _cells(environment: Any) -> list[list[str]]:
    rows: list[list[list[Any]]] = [[[]]]
    for node in environment.nodelist:
        if isinstance(node, latexwalker.LatexMacroNode) and node.macroname in ("\\", "tabularnewline", "cr"):
            rows.append([[]])
        elif isinstance(node, latexwalker.LatexSpecialsNode) and node.specials_chars == "&":
            rows[-1].append([])
        else:
            rows[-1][-1].append(node)
    texts = [[_cell_text(nodes) for nodes in row] for row in rows]
    return [row for row in texts if any(row)]


def _cell_text(nodes: list[Any]) -> str:
    # NFKC makes a bold letter in a header the same as the plain one below it.
    text = unicodedata.normalize("NFKC", _render(nodes, keep_braces=False))
    return " ".join(text.split())


def _matrix(environment: Any) -> str:
    """As nested lists, or as the list of images if this is a permutation in two rows."""
    rows = _cells(environment)
    if len(rows) == 2 and len(rows[0]) > 2 and rows[0] == [str(k + 1) for k in range(len(rows[0]))]:
        return f"Permutation([{','.join(rows[1])}])"
    return "[" + ",".join(f"[{','.join(row)}]" for row in rows) + "]"


def _refuse(node: Any) -> str:
    """pylatexenc would drop an unknown command, and what is left might be another group."""
    raise GroupError(f"The LaTeX command \\{node.macroname} is not known. Write out what it stands for.")


@cache
def _parsing_context() -> Any:
    context = latexwalker.get_default_latex_context_db()
    context.add_context_category(
        "groups",
        macros=[macrospec.MacroSpec(*command) for command in (_SILENT | _SHOW_LAST_ARGUMENT).items()],
        environments=[macrospec.EnvironmentSpec(*table) for table in _TABLES.items()],
        prepend=True,
    )
    return context


@cache
def _text_context() -> Any:
    texts = {
        **dict.fromkeys(_SILENT, ""),
        **{name: f"%({len(arguments)})s" for name, arguments in _SHOW_LAST_ARGUMENT.items()},
        **_SIGNS,
        **dict.fromkeys(["bar", "overline"], "%s\u0304"),
        **dict.fromkeys(["input", "include"], _refuse),
    }
    context = latex2text.get_default_latex_context_db()
    context.add_context_category(
        "groups",
        macros=[latex2text.MacroTextSpec(*command) for command in texts.items()],
        environments=[latex2text.EnvironmentTextSpec(name, _matrix) for name in _MATRICES],
        prepend=True,
    )
    context.set_unknown_macro_spec(latex2text.MacroTextSpec("", _refuse))
    return context
