"""Writes the generated tables of docs/commands.md: `python -m pyctl.spec.reference`."""

import re
from collections.abc import Iterable, Sequence

from pyctl.spec.commands import TUBE_COMMANDS, VIEW_COMMANDS
from pyctl.spec.compiler import PACKAGE
from pyctl.spec.errors import ERRORS

PAGE = PACKAGE.parent / "docs" / "commands.md"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines
    )


def refresh(page: str) -> str:
    """Return the page with the text between each pair of markers made anew."""
    tables = {
        "commands": _table(
            ["Command", "Does", "Reply", "Sent twice"],
            ([f"`{c.syntax}`", c.summary, c.reply, c.retry] for c in TUBE_COMMANDS),
        ),
        "views": _table(
            ["Command", "Does", "Reply"],
            ([f"`{c.syntax}`", c.summary, c.reply] for c in VIEW_COMMANDS),
        ),
        "errors": _table(["Code", "Meaning"], ([f"`{code}`", t] for code, t in ERRORS.items())),
    }
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: match[1] + tables[match[2]] + match[3],
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(refresh(PAGE.read_text("utf-8")), "utf-8")
