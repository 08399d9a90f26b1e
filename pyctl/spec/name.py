"""The module's name, which prefixes its commands, functions, settings and keys."""

import re
from dataclasses import dataclass

DEFAULT_NAME = "MYMOD"


@dataclass(frozen=True)
class ModuleName:
    """A checked name. Letter case does not matter."""

    text: str = DEFAULT_NAME

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", self.text):
            raise ValueError(
                f"A module name is a letter followed by up to 31 letters, digits or underscores, "
                f"not {self.text!r}."
            )

    @property
    def lower(self) -> str:
        return self.text.lower()

    @property
    def upper(self) -> str:
        return self.text.upper()

    @property
    def file(self) -> str:
        return f"{self.lower}.so"

    def command(self, verb: str) -> str:
        return f"{self.upper}.{verb}"
