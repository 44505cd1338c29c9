"""Checking settings against type annotations, and building the objects that they describe."""

from __future__ import annotations

import inspect
import pkgutil
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from geodtm.errors import InputError, unknown

Built = TypeVar("Built")


class Settings(BaseModel):
    """A frozen record. State a limit as `Annotated[int, Field(ge=1, le=64)]`, and choices as a `Literal`.

    A validator raises ValueError with words that follow "'KEY' is VALUE, but", or InputError with a whole message.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise _explained(error) from error

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config["extra"] == "forbid":
            choices = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in choices:
                    raise PydanticCustomError("unknown_key", "", {"key": key, "choices": choices})
        return values

    @field_validator("*", mode="wrap")
    @classmethod
    def _flags_are_not_numbers(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        result = validate(value)
        if _flag_became_number(value, result):
            raise ValueError("must hold a number, not true or false")
        return result


def build(slot: str, settings: Any, base: type[Built], **context: Any) -> Built:
    """Construct the subclass of `base` that `settings["_target_"]` names, with the other settings as arguments."""
    if not isinstance(settings, Mapping) or not isinstance(settings.get("_target_"), str):
        raise InputError(f"'{slot}' needs a '_target_' that names a subclass of {base.__name__}.")
    arguments = dict(settings)
    target = arguments.pop("_target_")
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"'{slot}' names the class '{target}', which cannot be imported: {error}. Is it on PYTHONPATH?"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"'{slot}' names '{target}', which is not a subclass of {base.__name__}.")
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))  # type: ignore[attr-defined]
        raise InputError(f"'{slot}' names '{target}', which does not implement {missing}.")
    return construct(slot, found, arguments, **context)


def construct(slot: str, kind: type[Built], settings: Any, **context: Any) -> Built:
    """Call `kind(**settings)`, each checked against its annotation, adding the parts of `context` that it asks for.

    `slot` is the dotted key of `settings` as the user would type it, or "" at the top of a file.
    """
    if not isinstance(settings, Mapping):
        raise InputError(f"'{slot}' is {reprlib.repr(settings)}, but must be a block of keys and values.")
    if issubclass(kind, BaseModel):
        required = {field.alias or name: field.is_required() for name, field in kind.model_fields.items()}
    else:
        named = [
            p for p in inspect.signature(kind).parameters.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        required = {parameter.name: parameter.default is parameter.empty for parameter in named}
    for key in settings:
        if key not in required:
            raise unknown("key", _dotted(slot, key), set(required) - set(context))
    arguments = {**{key: value for key, value in context.items() if key in required}, **settings}
    for key in required:
        if required[key] and key not in arguments:
            raise InputError(f"'{_dotted(slot, key)}' needs a value.")
    if not issubclass(kind, BaseModel):
        return kind(**{**arguments, **{key: _argument(slot, kind, key, value) for key, value in settings.items()}})
    try:
        return kind(**arguments)
    except (InputError, ValidationError) as error:
        raise _explained(error, slot) from error


def _argument(slot: str, kind: type, name: str, value: Any) -> Any:
    model = _model_of_argument(kind, name)
    try:
        return value if model is None else model(value=value).value
    except InputError as error:
        raise _explained(error, _dotted(slot, name), skip=1) from error


@cache
def _model_of_argument(kind: type, name: str) -> Any:
    """A record of the one field `value`; or None if the annotation is absent or names what YAML cannot hold."""
    parameter = inspect.signature(kind).parameters[name]
    if parameter.annotation is parameter.empty:
        return None
    # Annotations are text, to be read in the module that wrote them.
    owners = (base for base in kind.__mro__ if "__init__" in vars(base))
    if is_dataclass(kind):
        owners = (base for base in kind.__mro__ if name in getattr(base, "__annotations__", ()))
    module = next(owners, kind).__module__
    try:
        model = create_model("Argument", __base__=Settings, __module__=module, value=(parameter.annotation, ...))
        model.model_rebuild()
    except (PydanticUserError, NameError, SyntaxError, TypeError):
        return None
    return model


def _explained(error: Exception, key: str = "", skip: int = 0) -> InputError:
    """The first fault, under its dotted key. The first `skip` parts of its location are left out."""
    if isinstance(error.__cause__, ValidationError):
        error = error.__cause__
    if not isinstance(error, ValidationError):
        return InputError(str(error))
    fault = error.errors()[0]
    context, kind = fault.get("ctx", {}), fault["type"]
    key = _dotted(key, *(part for part in fault["loc"][skip:] if part != "[key]"))
    if isinstance(context.get("error"), InputError):
        return _explained(context["error"], key)
    if kind == "unknown_key":
        return unknown("key", _dotted(key, context["key"]), context["choices"])
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        return InputError(f"Unknown key '{key}'.")
    if kind == "missing":
        return InputError(f"'{key}' needs a value.")
    if kind == "literal_error":
        return unknown(key, fault["input"], re.split(", | or ", context["expected"].replace("'", "")))
    if kind in ("model_type", "dataclass_type", "dict_type"):
        rule = "must be a block of keys and values"
    elif kind in ("tuple_type", "list_type", "sequence_str") or context.get("class") == "Sequence":
        rule = "must be a list in square brackets"
    else:
        rule = re.sub(r"^\w+ should|^Value error,|, unable to parse.*| after validation", _reworded, fault["msg"])
    subject = f"'{key}'" if key else "The config"
    return InputError(f"{subject} is {reprlib.repr(fault['input'])}, but {rule.strip().rstrip('.')}.")


def _reworded(jargon: re.Match) -> str:
    return "must" if jargon[0].endswith("should") else ""


def _dotted(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part != "")


def _flag_became_number(given: Any, result: Any) -> bool:
    if isinstance(given, Mapping) and isinstance(result, Mapping):
        return any(map(_flag_became_number, given.values(), result.values()))
    if isinstance(given, (list, tuple)) and isinstance(result, (list, tuple)):
        return any(map(_flag_became_number, given, result))
    return isinstance(given, bool) and type(result) in (int, float)
