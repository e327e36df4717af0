"""Requests to a server process, on new connections or as background load."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from helpers.images import make_image
from helpers.servers import wait_until

IMAGE = make_image()
CLIENT_COUNT = 6


def post_images(server, image_count=1, timeout=60, **query):
    """Send one request on a new connection."""
    files = [("f", IMAGE)] * image_count
    return server.request_on_new_connection("POST", "/detect", timeout, files=files, params=query)


@contextmanager
def generate_load(server):
    """Run keep-alive clients. Yield a list of each request's model name, status or error type."""
    results = []
    stop_requested = threading.Event()

    def run_client():
        with httpx.Client(base_url=server.url, timeout=60, verify=False) as http:
            while not stop_requested.is_set():
                try:
                    response = http.post("/detect", content=IMAGE)
                    results.append(response.json().get("model", response.status_code))
                except httpx.TransportError as error:
                    results.append(type(error))

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        clients = [pool.submit(run_client) for _ in range(CLIENT_COUNT)]
        try:
            wait_until(lambda: len(results) > 30)
            yield results
        finally:
            stop_requested.set()
    for client in clients:
        client.result()
