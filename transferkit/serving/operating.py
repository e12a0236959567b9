"""Starting a server, and telling a running one to change its model."""

import json
import os
import secrets
import socket
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import platformdirs

from transferkit.errors import TransferkitError, needing, note
from transferkit.progress import say

TOKEN, OPERATOR_TOKEN = "TRANSFERKIT_TOKEN", "TRANSFERKIT_ADMIN_TOKEN"
HOST, PORT, MEGABYTES, QUEUE, LOG_GIGABYTES = "127.0.0.1", 8_000, 32, 256, 10


def serve(
    path: str | os.PathLike[str],
    *,
    host: str = HOST,
    port: int = PORT,
    device: str = "auto",
    precision: str = "float32",
    max_novelty: float | None = None,
    log_inputs: str | os.PathLike[str] | None = None,
    log_gigabytes: float = LOG_GIGABYTES,
    max_megabytes: float = MEGABYTES,
    queue: int = QUEUE,
    module: Any = None,
    preprocess: Callable[..., Any] | None = None,
) -> None:
    """Serve a run or an export over HTTP until the process is told to stop.

    `module` and `preprocess` are as for `tk.load`, and hold for each run that is switched to as well.
    """
    with needing("all", "The server"):
        import uvicorn

        from transferkit.serving import app
        from transferkit.serving.input_log import InputLog
        from transferkit.serving.service import Service

    token, operator = os.environ.get(TOKEN) or None, os.environ.get(OPERATOR_TOKEN) or secrets.token_urlsafe()
    if token == operator:
        raise TransferkitError(
            f"{OPERATOR_TOKEN} is the same as {TOKEN}, so any caller could switch models. Change one."
        )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2_048
        )
    except (OSError, OverflowError) as error:
        raise TransferkitError(f"The server cannot listen on {host}, port {port}: {error}. Choose another.") from None
    with listener:
        log = InputLog(Path(log_inputs).expanduser(), log_gigabytes) if log_inputs else None
        loading = {"device": device, "precision": precision, "module": module, "preprocess": preprocess}
        service = Service(Path(path).expanduser(), loading, max_novelty, log)
        door = app.Door(token, operator, host in app.LOOPBACK, int(max_megabytes * 1e6), queue)
        if not (token or door.on_loopback):
            note(f"Anyone who can reach {host} can use this model. Set {TOKEN} to ask callers for it.")
        reachable, port = {"0.0.0.0": HOST, "::": "::1"}.get(host, host), listener.getsockname()[1]
        key = _leave_key(port, {"host": reachable, "token": operator})
        try:
            say(
                f"Serving {service.current.name} at http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}"
            )
            settings = uvicorn.Config(app.create(service, door), log_level="warning", timeout_graceful_shutdown=30)
            uvicorn.Server(settings).run([listener])
        finally:
            if key:
                key.unlink(missing_ok=True)


def switch(path: str | os.PathLike[str] | None, port: int = PORT) -> dict[str, Any]:
    """Have the server that this user started on this machine serve another model; with None, its previous one."""
    if not (file := _key_file(port)).is_file():
        raise TransferkitError(f"You have started no server on port {port} of this machine.")
    key = json.loads(file.read_bytes())
    body = json.dumps({"path": str(Path(path).expanduser().absolute())} if path else {})
    connection = HTTPConnection(key["host"], port, timeout=600)
    try:
        headers = {"Authorization": f"Bearer {key['token']}", "Content-Type": "application/json"}
        connection.request("POST", "/admin/switch" if path else "/admin/rollback", body, headers)
        response = connection.getresponse()
        answer = json.load(response)
    except (OSError, ValueError) as error:
        raise TransferkitError(f"The server on port {port} does not answer: {error}.") from None
    finally:
        connection.close()
    if response.status != 200:
        raise TransferkitError(str(answer.get("detail")))
    return dict(answer)


def _key_file(port: int) -> Path:
    return platformdirs.user_state_path("transferkit") / f"{socket.gethostname()}-{port}.json"


def _leave_key(port: int, key: dict[str, str]) -> Path | None:
    """For this user alone to read."""
    try:
        (file := _key_file(port)).parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.touch(0o600, exist_ok=False)
        file.write_text(json.dumps(key))
    except OSError as error:
        note(f"`transferkit switch` will not work: {error}. Set {OPERATOR_TOKEN}, and call /admin/switch.")
        return None
    return file
