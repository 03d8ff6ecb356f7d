"""Typer options made from a config's fields, so that each option is declared once."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import typer

Command = Callable[..., Any]
_METAVARS: dict[Any, str] = {int: "N", float: "X"}


def with_options(
    struct: type[msgspec.Struct], exclude: Collection[str] = (), show_defaults: bool = True
) -> Callable[[Command], Command]:
    """Give a command that takes `**options` an option for each field. It receives those that the user typed."""
    fields = [field for field in msgspec.structs.fields(struct) if field.name not in exclude]

    def decorate(command: Command) -> Command:
        own = {name: p for name, p in inspect.signature(command).parameters.items() if p.kind != p.VAR_KEYWORD}

        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            return command(**{name: value for name, value in arguments.items() if name in own or value is not None})

        parameters = [*own.values(), *(_parameter(field, show_defaults) for field in fields)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(field: msgspec.structs.FieldInfo, show_default: bool) -> inspect.Parameter:
    declared, *_, meta = get_args(field.type)
    kind = _plain_type(declared)
    flag = "--" + field.name.replace("_", "-")
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    option = typer.Option(
        f"{flag}/--no-{flag[2:]}" if kind is bool and field.default is not False else flag,
        help=meta.description,
        metavar="|".join(choices) or _METAVARS.get(kind),
        show_default=show_default and field.default is not None and field.default is not False and str(field.default),
        rich_help_panel=(meta.extra or {}).get("group", "Data"),
    )
    # Choices are checked with the rest of the config, so that a recipe and a flag get the same message.
    annotation = Annotated[(str if choices else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _plain_type(declared: Any) -> Any:
    """The type without its `| None` and its bounds."""
    if get_origin(declared) in (None, Literal):
        return declared
    return _plain_type(get_args(declared)[0])
