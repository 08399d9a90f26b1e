"""Options that commands share."""

from collections.abc import Callable

import click

from pyctl.core.url import DEFAULT_URL, parse_url
from pyctl.spec.name import DEFAULT_NAME, ModuleName


def _parsed_by(parse: Callable[[str], object]) -> Callable[[object, object, str], object]:
    def callback(_context: object, _parameter: object, text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise click.UsageError(str(error)) from None

    return callback


# Passes `url: Url`.
url_option = click.option(
    "--url",
    envvar="PYCTL_URL",
    default=DEFAULT_URL,
    callback=_parsed_by(parse_url),
    metavar="URL",
    show_default=True,
    show_envvar=True,
    help="Any server of the queue. If it holds a password, set the variable instead.",
)

# Passes `name: ModuleName`.
name_option = click.option(
    "--name",
    envvar="PYCTL_NAME",
    default=DEFAULT_NAME,
    callback=_parsed_by(ModuleName),
    metavar="NAME",
    show_default=True,
    show_envvar=True,
    help="The module's name.",
)

# Passes `as_json: bool`.
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
