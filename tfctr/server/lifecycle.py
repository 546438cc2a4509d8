"""Opens the ports, serves until SIGTERM or SIGINT, then lets requests in flight finish."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from tfctr.errors import InputError
from tfctr.server import grpc_api
from tfctr.server.limits import DEFAULT_UPLOAD_MILLISECONDS, DRAIN_SECONDS
from tfctr.server.rest_api import RestApi
from tfctr.server.service import Service

_SWEEP_SECONDS = 0.25
# Longer than the minute after which load balancers drop their idle connections.
_IDLE_SECONDS = 75


async def serve(
    service: Service,
    host: str,
    grpc_port: int,
    rest_port: int,
    poll_seconds: float,
    upload_seconds: float = DEFAULT_UPLOAD_MILLISECONDS / 1000,
) -> None:
    """Prints one line with both addresses once they answer. Port 0 takes any free port."""
    stopping = threading.Event()
    # The event loop's own signal handlers don't exist on Windows.
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: stopping.set())

    workers = ThreadPoolExecutor(thread_name_prefix="request")
    uploads = grpc_api.Uploads(upload_seconds)
    grpc_server = grpc_api.new_server(service, uploads)
    rest_api = RestApi(service, workers, upload_seconds)
    # Requests are drained below, so whatever is left at clean-up has had its time.
    runner = web.AppRunner(
        rest_api.application, access_log=None, shutdown_timeout=0.1, keepalive_timeout=_IDLE_SECONDS
    )
    await runner.setup()
    rest_site = web.TCPSite(runner, host, rest_port)
    url_host = f"[{host}]" if ":" in host else host
    try:
        await rest_site.start()
    except OSError as error:
        raise InputError(f"cannot listen on --rest_api_port {rest_port}: {error}") from None
    try:
        grpc_port = grpc_server.add_insecure_port(f"{url_host}:{grpc_port}")
    except RuntimeError:
        await runner.cleanup()
        raise InputError(f"cannot listen on --port {grpc_port}; is it in use?") from None
    grpc_server.start()

    stop_watching = threading.Event()
    watcher = threading.Thread(target=service.watch, args=(poll_seconds, stop_watching))
    watcher.start()
    try:
        print(
            f"Serving {', '.join(service.models)}: gRPC on {url_host}:{grpc_port}, "
            f"REST on http://{url_host}:{runner.addresses[0][1]}",
            flush=True,
        )
        while not stopping.is_set():
            uploads.cancel_stalled()
            await asyncio.sleep(_SWEEP_SECONDS)
    finally:
        stop_watching.set()
        grpc_stopped = grpc_server.stop(DRAIN_SECONDS)
        await rest_site.stop()
        # aiohttp's own shutdown stops reading, which would cut off a body still on its way.
        if rest_api.in_flight:
            await asyncio.wait(rest_api.in_flight, timeout=DRAIN_SECONDS)
        await runner.cleanup()
        grpc_stopped.wait()
        watcher.join()
        workers.shutdown(cancel_futures=True)
