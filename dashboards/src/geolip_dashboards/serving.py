"""A model behind HTTP: MLflow's `/invocations`, a health check, a schema and a page to try it."""

import asyncio
import base64
import csv
import io
import ipaddress
import json
import secrets
import socket
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from geolip_dashboards.report import trial_page
from geolip_data.core import listing
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.predictor import Predictor

MAX_BYTES = 16 << 20
MAX_ROWS = 10_000
SHORTEST_TOKEN = 16
FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")
POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; "
    "script-src 'nonce-{}'; frame-ancestors 'none'"
)

Explain = Callable[[Predictor, Any], dict[str, Any]]  # a prediction, with its evidence as `drawing`


def serve(model: Predictor, explain: Explain, host: str, port: int, token: str | None) -> None:
    """Until interrupted."""
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise UserError(f"A token needs at least {SHORTEST_TOKEN} characters.")
    if token is None and not _is_loopback(host):
        raise UserError(
            f"Other machines can reach {host}, so it needs a token. Set GEOLIP_TOKEN to a long "
            "secret, which clients then send as `Authorization: Bearer TOKEN`."
        )
    app = application(model, explain, token)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    with listener, suppress(KeyboardInterrupt):
        address = f"[{host}]" if ":" in host else host
        say(f"Serving on http://{address}:{listener.getsockname()[1]}. Ctrl-C stops it.")
        settings = uvicorn.Config(app, log_level="warning", proxy_headers=False, lifespan="off")
        uvicorn.Server(settings).run([listener])


def application(model: Predictor, explain: Explain, token: str | None) -> Starlette:
    service = _Service(model, explain)
    worker = ThreadPoolExecutor(1)  # torch uses all cores for one request, and hooks are global

    def guarded(work: Callable[..., Any]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            _check_access(request, token)
            given = await _read(request) if request.method == "POST" else ()
            try:
                return _json(await asyncio.wrap_future(worker.submit(work, *given)))
            except UserError as error:
                raise HTTPException(400, str(error)) from None

        return endpoint

    async def page(request: Request) -> Response:
        nonce = secrets.token_urlsafe()
        return HTMLResponse(
            trial_page(nonce), 200, {"Content-Security-Policy": POLICY.format(nonce)}
        )

    async def health(request: Request) -> Response:
        return _json({"status": "ok"})

    async def refusal(request: Request, error: Any) -> Response:
        code = {401: "UNAUTHENTICATED", 404: "ENDPOINT_NOT_FOUND"}.get(error.status_code)
        body = {"error_code": code or "BAD_REQUEST", "message": error.detail}
        return _json(body, error.status_code, error.headers)

    routes = [
        Route("/", page),
        Route("/health", health),
        Route("/ping", health),
        Route("/schema", guarded(service.schema)),
        Route("/invocations", guarded(service.predict), methods=["POST"]),
        Route("/explain", guarded(service.explain), methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refusal})


class _Service:
    """No input is ever taken for the path of a file."""

    def __init__(self, model: Predictor, explain: Explain) -> None:
        self.top_k, self.classes = model.config.predict.top_k, model.info.get("classes")
        self.model = model.changed({"predict.top_k": len(self.classes)}) if self.classes else model
        self.columns, self._explain = model.task.columns, explain
        self.example = self.model.task.example()
        (self.answer,) = self.model.predict([self.example])  # which loads any encoder

    def schema(self) -> dict[str, Any]:
        info, cells = self.model.info, self.example if len(self.columns) > 1 else [self.example]
        kinds = [column["kind"] for column in info.get("columns", ())]
        kinds = kinds if len(kinds) == len(self.columns) else list(self.columns.values())
        features = {each["name"]: each for each in info.get("features", ()) if "part" not in each}
        inputs = [
            {
                "name": name,
                "kind": {"string": "text", "binary": "image", "double": "number"}.get(kind, kind),
                "categories": features.get(name, {}).get("categories"),
                "example": base64.b64encode(cell).decode() if isinstance(cell, bytes) else cell,
            }
            for name, kind, cell in zip(self.columns, kinds, cells, strict=True)
        ]
        return {
            "task": self.model.config.task,
            "inputs": inputs,
            "outputs": list(_trimmed(self.answer, self.top_k)),
            "classes": self.classes or info.get("labels"),
            "params": ["top_k"] if self.classes else [],
            "limits": {"bytes": MAX_BYTES, "rows": MAX_ROWS},
        }

    def predict(self, content: bytes, kind: str) -> dict[str, Any]:
        rows, params = self._request(content, kind)
        top_k = params.pop("top_k", None) if self.classes else None
        if params:
            raise UserError(f"This model has no params {listing(params)}.")
        if top_k is not None and (type(top_k) is not int or top_k < 0):
            raise UserError(f"top_k is a whole number from 1, not {top_k!r:.60}.")
        return {"predictions": [_trimmed(a, top_k or self.top_k) for a in self.model.predict(rows)]}

    def explain(self, content: bytes, kind: str) -> dict[str, Any]:
        if len(rows := self._request(content, kind)[0]) != 1:
            raise UserError(f"An explanation is of one row, and this request has {len(rows):,}.")
        return _trimmed(self._explain(self.model, rows[0]), 5)

    def _request(self, content: bytes, kind: str) -> tuple[list[Any], dict[str, Any]]:
        try:
            text = content.decode("utf-8-sig")
            body = _from_csv(text, self.columns) if kind == "text/csv" else json.loads(text)
        except (ValueError, RecursionError, csv.Error) as error:
            raise UserError(f"The body cannot be read as {kind}: {error}") from None
        forms = [form for form in FORMS if form in body] if isinstance(body, dict) else []
        if len(forms) != 1 or not isinstance(params := body.get("params") or {}, dict):
            raise UserError(f"Send an object with one of {', '.join(FORMS)}, and any params.")
        if len(records := self._records(forms[0], body[forms[0]])) > MAX_ROWS:
            raise HTTPException(413, f"{len(records):,} rows are over the limit of {MAX_ROWS:,}.")
        return [self._raw(number, record) for number, record in enumerate(records)], params

    def _records(self, form: str, given: Any) -> list[Any]:
        try:
            if form == "dataframe_split":
                names = given.get("columns") or list(self.columns)
                return [dict(zip(names, row, strict=True)) for row in given["data"]]
            if form == "inputs" and isinstance(given, dict):
                lists = (v if isinstance(v, list) else [v] for v in given.values())
                return [dict(zip(given, row, strict=True)) for row in zip(*lists, strict=True)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UserError(f"In {form}, each row needs one value for each column.") from None
        if isinstance(given, list):
            return given
        raise UserError(f"{form} should be a list of rows.")

    def _raw(self, number: int, record: Any) -> Any:
        names = list(self.columns)
        if isinstance(record, dict):
            named = {str(key).strip().lower(): value for key, value in record.items()}
            if len(names) == 1 and names[0] not in named:  # its own table had another name for it
                named[names[0]] = named.get(self._own_name(), ...)
            cells = [record.get(name, named.get(name.lower(), ...)) for name in names]
            if absent := [name for name, cell in zip(names, cells, strict=True) if cell is ...]:
                raise UserError(f"Row {number} lacks {listing(absent)}. Give null if it is empty.")
        elif len(cells := record if isinstance(record, list) and names[1:] else [record]) != len(
            names
        ):
            raise UserError(f"Row {number} should have a value for each of {listing(names)}.")
        cells = [_value(number, *each) for each in zip(self.columns.items(), cells, strict=True)]
        return tuple(cells) if names[1:] else cells[0]

    def _own_name(self) -> str:
        return self.model.info.get("columns", [{"name": ""}])[0]["name"].lower()


def _value(number: int, column: tuple[str, str], cell: Any) -> Any:
    name, kind = column
    with suppress(TypeError, ValueError, OverflowError):
        if kind == "binary":
            return cell and base64.b64decode("".join(str.split(cell)), validate=True)
        if kind == "double":
            return float(cell)
        if kind == "matrix" and isinstance(cell, str):
            return json.loads(cell)
        if isinstance(cell, str) or (kind != "string" and not isinstance(cell, dict)):
            return cell
    wanted = {"binary": "a file in base64", "double": "a number", "string": "text"}
    raise UserError(f"Row {number}: {name} should be {wanted.get(kind, 'a value or a list')}.")


def _from_csv(text: str, columns: Collection[str]) -> dict[str, Any]:
    top, wanted = text.partition("\n")[0].lower(), {name.lower() for name in columns}
    mark = max(",;\t", key=lambda m: len(wanted & {name.strip('"\r ') for name in top.split(m)}))
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=mark, strict=True)
    data = [row or [""] for row in rows if row or not header[1:]]
    return {"dataframe_split": {"columns": header, "data": data}}


def _trimmed(answer: dict[str, Any], top_k: int | None) -> dict[str, Any]:
    return {k: v[:top_k] if k == "top" else v for k, v in answer.items() if k != "top" or top_k}


def _check_access(request: Request, token: str | None) -> None:
    """Without a token, a page from elsewhere must not reach it under a name of that page's own."""
    if token is None and not _is_loopback(request.url.hostname or ""):
        raise HTTPException(403, "Without a token, this server answers only to localhost.")
    given = request.headers.get("authorization", "").encode("latin-1")
    if token is not None and not secrets.compare_digest(given, f"Bearer {token}".encode()):
        advice = "Send the server's token, as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


async def _read(request: Request) -> tuple[bytes, str]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in ("application/json", "text/csv"):
        raise HTTPException(415, "The Content-Type must be application/json or text/csv.")
    too_large = HTTPException(413, f"The body is over the limit of {MAX_BYTES >> 20} MiB.")
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    content = bytearray()
    try:
        async for part in request.stream():
            content += part
            if len(content) > MAX_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return bytes(content), kind


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _json(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    content = to_json(body, ensure_ascii=True, inf_nan_mode="null", fallback=_plain)
    return Response(content, status, headers, "application/json")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
