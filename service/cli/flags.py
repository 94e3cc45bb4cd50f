"""One command-line flag per compile option, made from the options model."""

import inspect
import json
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

from compiler.errors import CompileError
from compiler.options import CompileOptions

NNCASE_SPELLINGS = {
    "preprocess": "--pre-process",
    "letterbox_value": "--letter-box-value",
    "w_quant_type": "--wquant-type",
    "calibrate_method": "--calib-method",
    "shape_bucket_fix_var_map": "--fixed-vars",
}
_FIELDS = CompileOptions.model_fields
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


def flag(name: str) -> str:
    return "--" + re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()


def spellings(name: str) -> list[str]:
    return list(dict.fromkeys([flag(name), NNCASE_SPELLINGS.get(name, flag(name)), "--" + name.replace("_", "-")]))


def with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a parameter per option in place of the command's `**flags`."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    signature = inspect.Signature([*own, *(_parameter(name, field) for name, field in _FIELDS.items())])
    command.__signature__ = signature  # type: ignore[attr-defined]
    return command


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    names, origin, text = spellings(name), get_origin(field.annotation), field.description
    annotation: Any = list[str] | None if origin in (list, dict) else str | None
    metavar = "A,B,..." if origin is list else "NAME=VALUE" if origin is dict else "VALUE"
    if field.annotation is bool:
        annotation, names[0] = bool | None, f"{names[0]}/--no-{names[0][2:]}"
    elif origin is Literal:
        metavar, text = "|".join(get_args(field.annotation)), f"{text}  [default: {field.default}]"
    option = typer.Option(None, *names, help=text, metavar=metavar, show_default=False)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)


class SpacedNumbers(TyperCommand):
    """Also takes a list of numbers as nncase's command line does: `--mean 0.5 0.5 0.5`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {flag(name) for name, field in _FIELDS.items() if get_origin(field.annotation) is list}
        joined: list[str] = []
        for word in args:
            if len(joined) > 1 and joined[-2] in lists and _NUMBER.fullmatch(word):
                joined[-1] += f",{word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def flag_values(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The option values of the flags that were given."""
    return {name: _value(name, given) for name, given in flags.items() if given not in (None, [], ())}


def _value(name: str, given: Any) -> Any:
    annotation = _FIELDS[name].annotation
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list:
        items = [item for text in given for item in _items(name, text)]
        return [str(item) for item in items] if arguments == (str,) else items
    if origin is dict:
        return {key: value for text in given for key, value in _entries(name, text).items()}
    return None if given == "null" else given


def _items(name: str, text: str) -> list[Any]:
    if text.startswith("["):
        return _json(name, text)
    return [item.strip() for item in text.split(",") if item.strip()]


def _entries(name: str, text: str) -> dict[str, Any]:
    if text.startswith("{"):
        return _json(name, text)
    key, _, value = text.rpartition("=" if "=" in text else ":")
    if not key:
        raise CompileError(f'{flag(name)} takes NAME=VALUE or a JSON object, not "{text}".')
    items = [int(item) if str(item).isdecimal() else item for item in _items(name, value)]
    takes_list = "list" in str(get_args(_FIELDS[name].annotation)[1])
    return {key: items if takes_list else value}


def _json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CompileError(f"{flag(name)} is not valid JSON: {error}.") from None


def as_flags(values: Mapping[str, Any]) -> str:
    """Option values as a user would type them. None stands for an option's default."""
    words = []
    for name, value in values.items():
        value = _FIELDS[name].get_default() if value is None else value
        if isinstance(value, bool):
            words.append(flag(name) if value else f"--no-{flag(name)[2:]}")
        else:
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            words.append(f"{flag(name)} {shlex.quote(text)}")
    return " ".join(words)
