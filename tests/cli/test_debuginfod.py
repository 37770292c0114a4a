"""Debug files are fetched only on request. The server is the test's own, on loopback."""

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from recording import record_command, worker
from support import events, run


@pytest.mark.parametrize("is_right", [True, False])
@pytest.mark.parametrize("asked", [None, "record", "export"])
def test_debug_files_are_fetched_only_when_asked_for(tmp_path, asked, is_right):
    stripped = shutil.copy(worker(), tmp_path / "stripped")
    run("strip", stripped)
    build_id = run("readelf", "-n", stripped).stdout.split("Build ID: ")[1].split()[0]
    served = worker().read_bytes()
    if not is_right:
        served = served.replace(bytes.fromhex(build_id), bytes.fromhex(build_id)[::-1])
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            found = self.path == f"/buildid/{build_id}/debuginfo"
            self.send_response(200 if found else 404)
            self.end_headers()
            self.wfile.write(served * found)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "PATH": os.environ["PATH"],
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache"),
        }
        flags = {step: ["--debuginfod"] * (asked == step) for step in ("record", "export")}
        command = record_command("preload", tmp_path / "trace", *flags["record"], stripped)
        run(*command, input="9999\n", env=variables)
        read = events(tmp_path / "trace", *flags["export"], env=variables)
        server.shutdown()
    (block,) = [event for event in read if event.get("size") == 9999]
    assert bool(requests) == bool(asked)
    assert block["stack"][0].get("function") == ("take" if asked and is_right else None)
