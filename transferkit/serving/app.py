"""The routes."""

import asyncio
import hmac
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import pydantic
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from transferkit import __version__
from transferkit.api import applying
from transferkit.errors import TransferkitError
from transferkit.inputs.kinds import CONTENTS, TEXT
from transferkit.serving import admission
from transferkit.serving.admission import Input, RefusalError
from transferkit.serving.service import Job, Service
from transferkit.targets import describe, printable

LOOPBACK = ("localhost", "127.0.0.1", "::1")
SECONDS_TO_SEND = 30
# Below this share of the limit, decoding takes less time than handing it to a thread.
LIGHT = 0.0005
MOST_DECODING = 2
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_TEXTS = {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
_REQUEST = {
    "parameters": [
        {"name": "top_k", "in": "query", "schema": {"type": "integer", "minimum": 1}},
        {"name": "classes", "in": "query", "schema": {"type": "string"}},
    ],
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILES}}},
            "application/json": {"schema": {"type": "object", "properties": {"text": _TEXTS}}},
        },
    },
}


class Prediction(pydantic.BaseModel, extra="allow"):
    """The columns of `transferkit predict`."""

    label: str | float | None = None
    confidence: float | None = None
    novelty: float | None = None
    error: str | None = None


class Answer(pydantic.BaseModel):
    predictions: list[Prediction]
    model: str


class Refusal(pydantic.BaseModel):
    detail: str


class Switch(pydantic.BaseModel):
    path: str


@dataclass(frozen=True)
class Door:
    """Who and what is let in."""

    token: str | None
    operator_token: str
    on_loopback: bool
    most_bytes: int
    most_requests: int

    def check(self, request: Request, operator: bool = False) -> None:
        given = request.headers.get("authorization", "").partition(" ")[2].encode()
        wanted = [self.operator_token, *([] if operator or not self.token else [self.token])]
        if any(hmac.compare_digest(given, each.encode()) for each in wanted):
            return
        if operator or self.token:
            raise RefusalError(
                403 if operator else 401,
                "Only the operator may do this." if operator else "Send the token as `Authorization: Bearer TOKEN`.",
            )
        # A page on the web can make a browser call this machine, under its own name or from its own origin.
        origin = request.headers.get("origin")
        if (self.on_loopback and request.url.hostname not in LOOPBACK) or (
            origin and origin.partition("//")[2] != request.headers.get("host")
        ):
            raise RefusalError(403, "With no TRANSFERKIT_TOKEN set, other sites and names may not call this server.")


def create(service: Service, door: Door) -> FastAPI:
    # The usual page of documentation loads its scripts from elsewhere.
    app = FastAPI(title="transferkit", version=__version__, docs_url=None, redoc_url=None)
    page, decoding = (
        resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"),
        asyncio.Semaphore(MOST_DECODING),
    )
    in_progress = 0

    async def caller(request: Request) -> None:
        door.check(request)

    async def operator(request: Request) -> None:
        door.check(request, operator=True)

    bearer = [Depends(HTTPBearer(auto_error=False))]
    for_callers: dict[str, Any] = {"dependencies": [Depends(caller), *bearer]}
    for_operator: dict[str, Any] = {"dependencies": [Depends(operator), *bearer]}

    @app.exception_handler(TransferkitError)
    async def refuse(_: Request, error: TransferkitError) -> Response:
        status = getattr(error, "status", 422)
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
        return JSONResponse({"detail": printable(str(error))}, status, headers)

    async def answer(request: Request) -> Response:
        served, query = service.current, request.query_params
        if strange := query.keys() - {"top_k", "classes"}:
            raise RefusalError(422, f"There is no parameter {min(strange)[:20]!r}. Use top_k or classes.")
        if not (top_k := query.get("top_k", "1")).isdecimal() or not int(top_k[:6]) > 0:
            raise RefusalError(422, f"top_k={top_k[:20]!r} is not allowed. Use a number from 1.")
        allowed = applying.allowed_outputs(served.model.targets, query.get("classes"))
        inputs = await _read(request, served.kind, door.most_bytes)
        if len(inputs) > 1 or len(inputs[0].sent or b"") > 20_000 or admission.weight(served.kind, inputs) > LIGHT:
            async with decoding:
                await asyncio.to_thread(admission.weight, served.kind, inputs)
                await asyncio.to_thread(admission.decode, served.model, inputs)
        else:
            admission.decode(served.model, inputs)
        rows = await service.answer(Job(served, inputs, int(top_k[:6]), allowed))
        return JSONResponse({"predictions": rows, "model": served.name})

    refusals: dict[int | str, dict[str, Any]] = {
        status: {"model": Refusal} for status in (400, 401, 413, 415, 422, 503)
    }

    @app.post(
        "/predict",
        response_model=Answer,
        responses=refusals,
        openapi_extra=_REQUEST | {"security": [{"HTTPBearer": []}]},
    )
    async def predict(request: Request) -> Response:
        """Answer for one or more files, or texts."""
        nonlocal in_progress
        started, status, in_progress = time.perf_counter(), 500, in_progress + 1
        try:
            door.check(request)
            if in_progress > door.most_requests:
                raise RefusalError(503, "The server is busy. Try again in a moment.")
            response, status = await answer(request), 200
            service.metrics.seconds.observe(time.perf_counter() - started)
            return response
        except TransferkitError as error:
            status = getattr(error, "status", 422)
            raise
        finally:
            in_progress -= 1
            service.metrics.requests.labels(status).inc()

    service.metrics.waiting.set_function(lambda: in_progress)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "model": service.current.name, "input": service.current.kind}

    @app.get("/model", **for_callers)
    async def model() -> dict[str, Any]:
        """What is serving, and what a rollback would bring back."""
        served = service.current
        facts = {"targets": describe(served.model.targets), "ground": served.model.record.get("ground")}
        return {
            "model": served.name,
            "previous": service.previous and service.previous.name,
            "input": served.kind,
            **facts,
        }

    @app.get("/drift", **for_callers)
    async def drift() -> dict[str, Any]:
        """Whether the latest inputs and predictions have shifted from the run's reference."""
        served = service.current
        return {**served.drift().to_dict(), "model": served.name}

    @app.get("/metrics", **for_callers)
    async def metrics() -> Response:
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    switch_body = {"requestBody": {"content": {"application/json": {"schema": Switch.model_json_schema()}}}}

    @app.post("/admin/switch", openapi_extra=switch_body, **for_operator)
    async def switch(request: Request) -> dict[str, Any]:
        """Serve the run or export at a path on this machine."""
        # As a parameter, a body of any size would be read before the token is checked.
        try:
            to = Switch.model_validate_json(await request.body())
        except pydantic.ValidationError:
            raise RefusalError(422, 'Send {"path": "..."}.') from None
        await service.switch(Path(to.path))
        return await model()

    @app.post("/admin/rollback", **for_operator)
    async def rollback() -> dict[str, Any]:
        await service.switch(None)
        return await model()

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(page)

    return app


async def _read(request: Request, kind: str, most_bytes: int) -> list[Input]:
    too_large = RefusalError(413, f"The request is larger than the limit of {most_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large

    async def body() -> AsyncIterator[bytes]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > most_bytes:
                raise too_large
            yield chunk

    form = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        async with asyncio.timeout(SECONDS_TO_SEND):
            if form == "multipart/form-data":
                return await _files(MultiPartParser(request.headers, body(), max_files=admission.MOST_INPUTS))  # type: ignore[arg-type]
            if form == "application/json" and kind == TEXT:
                return _texts(json.loads(b"".join([chunk async for chunk in body()])))
    except TimeoutError:
        raise RefusalError(408, f"The request took over {SECONDS_TO_SEND} seconds to arrive.") from None
    except RefusalError:
        raise
    except (MultiPartException, ClientDisconnect, ValueError, RecursionError) as error:
        cause = str(getattr(error, "message", error))
        status = 413 if cause.startswith("Too many") else 400
        raise RefusalError(status, f"The request cannot be read as {form}: {cause}") from None
    how = 'JSON such as {"text": "..."}' if kind == TEXT else "multipart/form-data with the field `file`"
    raise RefusalError(415, f"This model takes {CONTENTS[kind]}, as {how}.")


async def _files(parser: MultiPartParser) -> list[Input]:
    form = await parser.parse()
    try:
        files = [each for each in form.getlist("file") if isinstance(each, UploadFile)]
        if not files:
            raise RefusalError(422, "The request has no file in a field called `file`.")
        return [Input(printable(each.filename or ""), await each.read()) for each in files]
    finally:
        await form.close()


def _texts(sent: Any) -> list[Input]:
    texts = sent.get("text", sent.get("texts")) if isinstance(sent, dict) else None
    texts = [texts] if isinstance(texts, str) else texts
    if not (isinstance(texts, list) and texts and all(isinstance(each, str) for each in texts)):
        raise RefusalError(422, 'Send {"text": "..."}, or {"text": ["...", "..."]}.')
    return [*map(Input, texts)]
