"""`memtrack watch --listen`, with the real Prometheus and the real pprof."""

import json
import os
import re
import signal
import socket
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from recording import status_of, wait_until
from support import MIB, memtrack, refusal, report, run
from watching import SESSION, SURE, by_function, end, hear, started, tell, tenant, watching


def get(address, path):
    with closing(HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")


def metrics(address):
    status, text = get(address, "/metrics")
    assert status == 200
    lines = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name.removeprefix("memtrack_"): int(value) for name, value in lines}


def sessions(address):
    name = 'function_live_bytes{function="remember_session",file="tenant.c"}'
    return metrics(address).get(name, 0) / SESSION


def serving(folder, *words):
    return watching(folder, "--listen", 0, "--keep", "1M", *SURE, "--", *words)


def address_of(process):
    return hear(process, r"serving http://(127\.0\.0\.1:\d+)/")[1]


def server_of(process):
    done = run("pgrep", "-P", process.pid, "memtrack-http")
    return int(done.stdout)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """It has been through a few files, and is idle now."""
    folder = tmp_path_factory.mktemp("served")
    with serving(folder, tenant()) as process:
        address = address_of(process)
        tell(process, "settings 8", *["work 1000", "children 1"] * 6, "spike 30", "leak 40")
        wait_until(lambda: sessions(address) == 40)
        yield SimpleNamespace(folder=folder, address=address, process=process)
        end(process)


def pprof(source, tmp_path, *flags):
    environment = {**os.environ, "PPROF_TMPDIR": str(tmp_path), "no_proxy": "127.0.0.1"}
    return run("go", "tool", "pprof", "-symbolize=none", *flags, source, env=environment).stdout


@pytest.mark.parametrize(("path", "metric"), [("heap", "live"), ("allocs", "allocated")])
def test_pprof_agrees_with_the_report(service, tmp_path, path, metric):
    url = f"http://{service.address}/debug/pprof/{path}"
    table = pprof(url, tmp_path, "-top", "-unit=byte", "-nodefraction=0")
    shown = {name: int(size) for size, name in re.findall(r"^ *(\d+)B .* (\w+)$", table, re.M)}
    figures = report(service.folder, "--metric", metric)["functions"]
    assert shown == {entry["function"]: entry["self"] for entry in figures if entry["self"]}
    assert (shown["load_settings"], shown["remember_session"]) == (8 * MIB, 40 * SESSION)


def test_a_profile_is_shaped_like_one_of_go(service, tmp_path):
    raw = pprof(f"http://{service.address}/debug/pprof/heap", tmp_path, "-raw")
    assert "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes" in raw
    assert "PeriodType: space bytes" in raw and "Duration" not in raw and "peak/" not in raw
    assert "Time: 2" in raw


def test_an_exported_profile_has_its_true_time(tmp_path):
    before = time.time()
    memtrack("record", "--engine", "preload", "-o", tmp_path / "trace", "--", tenant(), "leak 1")
    after = time.time()
    memtrack("export", tmp_path / "trace", "-o", tmp_path / "a.pb.gz")
    date = re.search(r"Time: (\S+ \S+ \S+)", pprof(tmp_path / "a.pb.gz", tmp_path, "-raw"))[1]
    assert before - 1 <= float(run("date", "-d", date, "+%s.%N").stdout) <= after + 1


def test_the_metrics_are_right_and_pass_promtool(service):
    run("promtool", "check", "metrics", input=get(service.address, "/metrics")[1])
    shown, totals = metrics(service.address), report(service.folder)
    assert shown["live_bytes"] == totals["live_bytes"]
    assert shown["allocated_bytes_total"] == totals["allocated_bytes"]
    assert shown["live_bytes"] == sum(v for k, v in shown.items() if k.startswith("function"))
    assert (shown["processes"], shown["lost_events_total"], shown["oom_kills_total"]) == (1, 0, 0)
    wait_until(lambda: metrics(service.address)["rss_bytes"] > 40 * SESSION)


def test_prometheus_scrapes_it(service, tmp_path):
    job = {"job_name": "heap", "static_configs": [{"targets": [service.address]}]}
    (tmp_path / "config").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    flags = ["--config.file=config", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    with started("prometheus", *flags, cwd=tmp_path) as prometheus:
        address = hear(prometheus, r'msg="Listening on" address=(127\.0\.0\.1:\d+)')[1]

        def stored():
            query = quote('memtrack_function_live_bytes{job="heap",function="remember_session"}')
            status, text = get(address, f"/api/v1/query?query={query}")
            time.sleep(0.1)
            return status == 200 and json.loads(text)["data"]["result"]

        assert float(wait_until(stored, 120)[0]["value"][1]) == 40 * SESSION


def test_the_series_are_bounded_and_names_stay_text(tmp_path):
    names = [f"f{number}" for number in range(30)]
    source = "#include <stdlib.h>\n#include <unistd.h>\nvoid *volatile kept;\n"
    source += "".join(f"void {name}(void) {{ kept = malloc(1 << 20); }}\n" for name in names)
    source += "void odd(void) { kept = malloc(9 << 20); }\n"
    source += "int main(void) { odd(); " + "(); ".join(names) + "(); return read(0, 0, 1) > 0; }"
    run("cc", "-xc", "-", "-o", tmp_path / "many", input=source)
    run("objcopy", "--redefine-sym", 'odd=a"b\\c}\nd', tmp_path / "many")
    with serving(tmp_path / "folder", tmp_path / "many") as process:
        address = address_of(process)
        wait_until(lambda: metrics(address)["live_bytes"] == 39 * MIB)
        run("promtool", "check", "metrics", input=get(address, "/metrics")[1])
        shown = {k: v for k, v in metrics(address).items() if k.startswith("function")}
        end(process)
    assert len(shown) == 21
    assert shown[r'function_live_bytes{function="a\"b\\c}\\x0ad",file="many"}'] == 9 * MIB
    assert shown['function_live_bytes{function="[other functions]"}'] == 11 * MIB


def test_a_wrapper_of_the_allocator_is_not_named_for_its_callers(tmp_path):
    (tmp_path / "app.c").write_text("""#include <stdlib.h>
        #include <unistd.h>
        void *xmalloc(size_t size) { return malloc(size); }
        void *load(void) { return xmalloc(3 << 20); }
        void *parse(void) { return xmalloc(1 << 20); }
        int main(void) { load(); parse(); return read(0, 0, 1) > 0; }""")
    run("cc", "-g", "-fno-builtin", tmp_path / "app.c", "-o", tmp_path / "app")
    with serving(tmp_path / "folder", tmp_path / "app") as process:
        address = address_of(process)
        wait_until(lambda: metrics(address)["live_bytes"] == 4 * MIB)
        assert metrics(address)['function_live_bytes{function="load",file="app.c"}'] == 3 * MIB
        end(process)


def test_the_server_has_no_privileges(service):
    status = status_of(server_of(service.process))
    assert "0" not in status["Uid"].split()
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")


def test_other_requests_get_an_answer_in_words(service):
    assert get(service.address, "/debug/pprof/profile")[0] == 404
    assert "/metrics" in get(service.address, "/")[1]
    assert get(service.address, "/debug/pprof/heap?seconds=5")[0] == 400
    assert get(service.address, "/debug/pprof/heap?gc=1")[0] == 200


def test_bad_clients_and_a_stuck_server_cost_the_recording_nothing(tmp_path):
    requests = [b"", b"GET /met", b"\0\xff\r\n\r\n", b"GET /" + b"a" * 50_000]
    requests += [b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n" * 100]
    with serving(tmp_path, tenant()) as process, ExitStack() as clients:
        address = address_of(process)
        for request in requests * 5:
            host, port = address.split(":")
            client = clients.enter_context(socket.create_connection((host, int(port))))
            client.send(request)
        tell(process, "leak 1")
        wait_until(lambda: sessions(address) == 1)
        server = server_of(process)
        os.kill(server, signal.SIGSTOP)
        try:
            tell(process, *["work 1000", "children 1"] * 4, "leak 1")
            wait_until(lambda: by_function(tmp_path)["remember_session"] == 2 * SESSION)
        finally:
            os.kill(server, signal.SIGCONT)
        assert sessions(address) == 2
        assert end(process) == ""


def test_the_server_ends_with_a_killed_watch(tmp_path):
    with serving(tmp_path, tenant()) as process:
        address_of(process)
        server = Path(f"/proc/{server_of(process)}/fd/3")
    wait_until(lambda: not os.path.lexists(server))


def test_a_port_in_use_is_refused(service, tmp_path):
    words = ["watch", "--listen", service.address, "--", "touch", "ran"]
    assert "already in use" in refusal(*words, status=125, cwd=tmp_path)
    assert not os.listdir(tmp_path)
