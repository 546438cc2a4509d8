"""Reads REST bodies within a deadline, and within a total for all requests in flight."""

import asyncio
import contextlib
import zlib
from collections.abc import AsyncIterator

from aiohttp import web

from tfctr.client.protocol import ServingError
from tfctr.server.limits import MAX_HELD_BYTES, MAX_REQUEST_BYTES, SMALL_BODY_BYTES

_GZIP = 16 + zlib.MAX_WBITS
_STEP_BYTES = 2**18


class Bodies:
    """Counts the bytes held. All of it runs on the event loop, so it needs no lock."""

    def __init__(self, upload_seconds: float) -> None:
        self._upload_seconds = upload_seconds
        self._held = 0

    @contextlib.asynccontextmanager
    async def read(self, request: web.Request) -> AsyncIterator[bytearray]:
        """The body, which counts until the block ends. A late one raises `TimeoutError`."""
        _check_size(request.content_length or 0)
        body = bytearray()
        try:
            async with asyncio.timeout(self._upload_seconds):
                async for piece in _pieces(request):
                    self._make_room(len(body) + len(piece), len(piece))
                    body += piece
            yield body
        finally:
            self._held -= len(body)
            body.clear()

    def _make_room(self, size: int, more: int) -> None:
        _check_size(size)
        room = MAX_HELD_BYTES + (MAX_REQUEST_BYTES if size <= SMALL_BODY_BYTES else 0)
        if self._held + more > room:
            raise ServingError("other requests fill the server's memory; try again", "UNAVAILABLE")
        self._held += more


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, size)


async def _pieces(request: web.Request) -> AsyncIterator[bytes]:
    """Inflates here, because what aiohttp inflates lies uncounted in its buffers."""
    encoding = request.headers.get("Content-Encoding", "identity")
    if encoding not in ("identity", "gzip"):
        raise ServingError("Content-Encoding must be gzip or absent")
    inflater = zlib.decompressobj(_GZIP)
    try:
        async for data in request.content.iter_any():
            if encoding == "identity":
                yield data
                continue
            while data:
                if inflater.eof:
                    inflater = zlib.decompressobj(_GZIP)
                yield inflater.decompress(data, _STEP_BYTES)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    except (web.RequestPayloadError, ConnectionError, zlib.error) as error:
        raise ServingError(f"the body is damaged or incomplete: {error}") from None
    if encoding == "gzip" and not inflater.eof:
        raise ServingError("the body is damaged or incomplete: its gzip stream does not end")
