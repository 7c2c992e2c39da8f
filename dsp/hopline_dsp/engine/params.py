"""A pipeline's parameters: declared once, then checked and published as a JSON schema."""

import reprlib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from hopline_dsp.errors import ParameterError
from hopline_dsp.tables import explain

LIVE: dict[str, Any] = {"live": True}
"""As a field's `json_schema_extra`, alone or among other keys, marks a parameter that may change in mid-stream."""


class Params(BaseModel):
    """Subclass it with a field, and a default, for each parameter."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Raises `ParameterError`."""
        for name in values:
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields) or "none"
                raise ParameterError(f"unknown parameter {reprlib.repr(name)}; this pipeline takes: {known}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ParameterError(explain(error)) from None

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """These parameters after a change in mid-stream. Raises `ParameterError`."""
        changed = self.parse(self.model_dump() | dict(changes))
        for name, value in self.fixed():
            if getattr(changed, name) != value:
                raise ParameterError(f"{name} cannot change in mid-stream; open a new stream to set it")
        return changed

    def fixed(self) -> tuple[tuple[str, Any], ...]:
        """The parameters that shape the stages, and so cannot change."""
        return tuple((name, value) for name, value in self if not self._is_live(name))

    @classmethod
    def _is_live(cls, name: str) -> bool:
        """Just as the schema lists it."""
        extra = cls.model_fields[name].json_schema_extra
        listed = cls.model_json_schema(by_alias=False)["properties"][name] if callable(extra) else extra
        return bool(listed and listed.get("live"))
