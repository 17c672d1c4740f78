"""Every error of the APIs is a ProblemDetails object (RFC 9457; TS 29.571, 5.2.4.1)."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

MEDIA_TYPE = "application/problem+json"


class InvalidParam(BaseModel):
    param: str
    reason: str


class ProblemDetails(BaseModel):
    title: str
    status: int
    detail: str
    cause: str | None = None
    invalid_params: list[InvalidParam] | None = Field(None, serialization_alias="invalidParams")


class ProblemError(HTTPException):
    """Raise it in a route. `invalid` gives the reason for each parameter that is at fault."""

    def __init__(
        self,
        status: int,
        detail: str,
        *,
        cause: str | None = None,
        invalid: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, detail, headers)
        self.cause, self.invalid = cause, invalid or {}

    def response(self) -> JSONResponse:
        details = ProblemDetails(
            title=HTTPStatus(self.status_code).phrase,
            status=self.status_code,
            detail=_encodable(self.detail),
            cause=self.cause,
            invalid_params=[
                InvalidParam(param=_encodable(name), reason=_encodable(reason))
                for name, reason in self.invalid.items()
            ]
            or None,
        )
        content = details.model_dump(by_alias=True, exclude_none=True)
        return JSONResponse(content, self.status_code, self.headers, MEDIA_TYPE)


def _encodable(text: str) -> str:
    """JSON can carry half a surrogate pair, which a message may quote and UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()
