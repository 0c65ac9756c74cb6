"""How an option of a case is declared. The options themselves are the fields of `Case`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from msgspec import Struct

Kind = Literal["flag", "integer", "text", "list", "assignments"]
_KINDS: dict[type, Kind] = {bool: "flag", int: "integer", str: "text", tuple: "list", dict: "assignments"}


@dataclass(frozen=True, eq=False)
class Option:
    """All that the command line, the API, the form, the JSON, the journal and exported code know of one option."""

    help: str
    metavar: str | None = None
    flag: str = ""  # on the command line; by default the field's name, with dashes
    keyword: str | None = ""  # in `check`; by default the field's name. None leaves it out
    label: str = ""  # in summaries of a case. One that has none is not listed there
    choices: Mapping[str, str] | None = None  # the values that it may take, with their meanings
    minimum: int | None = None
    unset: str = ""  # what the form shows while it has no value
    separator: str = " "  # between the items of a list that is typed into one field
    names_files: bool = False
    for_tensors: bool = False  # it also applies to saved tensors, where no code runs
    own_field: bool = False  # the form has a field that was written for it, and so makes none
    # These come from the field.
    name: str = ""
    annotation: Any = None
    default: Any = None

    @property
    def kind(self) -> Kind:
        first = get_args(self.annotation)[0] if isinstance(self.annotation, UnionType) else self.annotation
        return _KINDS[get_origin(first) or first]

    def items(self, value: Any) -> list[str]:
        """Returns the value as text: one item for each time that its flag is given."""
        if self.kind == "assignments":
            return [f"{name}={each}" for name, each in value.items()]
        return list(value) if self.kind == "list" else [str(value)]

    def words(self, value: Any) -> list[str]:
        """Returns the command-line arguments that set it to the value."""
        if self.kind == "flag":
            return [self.flag]
        return [word for item in self.items(value) for word in (self.flag, item)]


def options_of(defaults: Struct) -> dict[str, Option]:
    """Returns the options with which a struct's fields are annotated, in the order of the fields."""
    options = {}
    for name, hint in get_type_hints(type(defaults), include_extras=True).items():
        if name in defaults.__struct_fields__ and hasattr(hint, "__metadata__"):
            annotation, declared = get_args(hint)
            options[name] = replace(
                declared,
                name=name,
                annotation=annotation,
                default=getattr(defaults, name),
                flag=declared.flag or "--" + name.replace("_", "-"),
                keyword=name if declared.keyword == "" else declared.keyword,
            )
    return options
