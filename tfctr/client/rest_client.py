"""The client for TF Serving's REST port. Imports no TensorFlow."""

import ssl
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
import rapidjson
import urllib3

from tfctr.client.base import Client
from tfctr.client.connection import Connection, Feeds, Metadata, Target, Tls
from tfctr.client.json_numbers import exact_in_json, matrix_in_json
from tfctr.client.protocol import HTTP_STATUS, METADATA_FIELD, ServingError
from tfctr.errors import InputError
from tfctr.schema import COLUMNS_SIGNATURE

_CODE_OF_STATUS = {
    **{status: code for code, status in reversed(HTTP_STATUS.items())},
    408: "DEADLINE_EXCEEDED",
    413: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
}
_KEPT_CONNECTIONS = 32


class _RestConnection(Connection):
    def __init__(self, address: str, tls: Tls | None, headers: Mapping[str, str]) -> None:
        url = address if "://" in address else f"{'https' if tls else 'http'}://{address}"
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if not parts.host or parts.scheme not in ("http", "https") or parts.query or parts.auth:
            raise InputError(f"a REST address is HOST:PORT or an http(s) URL, got {address!r}")
        if tls and parts.scheme == "http":
            raise InputError(f"tls needs an https address, got {address!r}")
        self._address = address
        self._prefix = (parts.path or "").rstrip("/")
        self._pool = urllib3.connection_from_url(
            url,
            maxsize=_KEPT_CONNECTIONS,
            retries=False,
            headers={"Content-Type": "application/json", **headers},
            **({"ssl_context": _ssl_context(tls)} if tls else {}),
        )

    def metadata(self, target: Target, timeout: float) -> Metadata:
        answer = self._call("GET", target, "/metadata", None, "metadata", timeout)
        definitions = answer["metadata"][METADATA_FIELD][METADATA_FIELD]
        signatures = {
            name: {key: tensor["dtype"] for key, tensor in definition.get("inputs", {}).items()}
            for name, definition in definitions.items()
        }
        descriptions = tuple(definitions.get(COLUMNS_SIGNATURE, {}).get("outputs", ()))
        return Metadata(int(answer["model_spec"]["version"]), signatures, descriptions)

    def predict(
        self, target: Target, signature: str, feeds: Feeds, outputs: tuple[str, ...], timeout: float
    ) -> list[Sequence]:
        inputs = {name: _for_json(feed) for name, feed in feeds.items()}
        body = rapidjson.dumps({"signature_name": signature, "inputs": inputs}).encode()
        answers = self._call("POST", target, ":predict", body, "outputs", timeout)["outputs"]
        # A single output comes without its name.
        answers = answers if isinstance(answers, dict) else {outputs[0]: answers}
        for name in outputs:
            if name not in answers:
                raise ServingError(f"the model has no output {name!r}, only {sorted(answers)}")
        return [answers[name] for name in outputs]

    def close(self) -> None:
        self._pool.close()

    def _call(
        self, method: str, target: Target, call: str, body: bytes | None, key: str, timeout: float
    ) -> dict[str, Any]:
        """The answer's JSON object, which holds `key`."""
        path = f"{self._prefix}/v1/models/{quote(target.model, safe='')}{_choice(target)}{call}"
        try:
            response = self._pool.urlopen(
                method, path, body, redirect=False, timeout=urllib3.Timeout(total=timeout)
            )
        except urllib3.exceptions.HTTPError as error:
            # urllib3 counts a refused connection as a timeout too.
            late = isinstance(error, urllib3.exceptions.TimeoutError)
            refused = isinstance(error, urllib3.exceptions.NewConnectionError)
            code = "DEADLINE_EXCEEDED" if late and not refused else "UNAVAILABLE"
            raise ServingError(f"{self._address}: {error}", code) from None
        answer = _json_object(response.data)
        if response.status == 200 and key in answer:
            return answer
        reason = answer.get("error", f"HTTP {response.status} that is not TF Serving's answer")
        code = _CODE_OF_STATUS.get(response.status, "UNKNOWN")
        raise ServingError(f"{self._address}: {reason}", code)


class RestClient(Client):
    """Scores rows over HTTP: `RestClient("localhost:8501", "ctr").predict(frame)`."""

    connection_type = _RestConnection


def _for_json(feed: Any) -> Any:
    if isinstance(feed, np.ndarray):
        return matrix_in_json(feed)
    return feed if type(feed[0]) is str else exact_in_json(feed)


def _choice(target: Target) -> str:
    if target.version is not None:
        return f"/versions/{target.version}"
    return "" if target.label is None else f"/labels/{quote(target.label, safe='')}"


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        parsed = rapidjson.loads(body)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _ssl_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file is not None:
            context.load_cert_chain(tls.cert_file, tls.key_file)
    except ssl.SSLError as error:
        raise InputError(f"cannot read the PEM files of {tls}: {error}") from None
    return context
