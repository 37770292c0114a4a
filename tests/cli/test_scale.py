"""Programs with so many libraries that the recorder takes its shortcuts."""

import shutil

from recording import both_engines, compiled, record_command
from support import events, run

PLUGIN = """
#include <stdlib.h>
extern "C" void *entry(size_t size) { void *volatile block = malloc(size); return block; }
"""

# Closing one in seven leaves holes, so that some libraries land far from the lowest address.
HOST = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int, char **argv)
{
    static void *handles[300];
    for (int i = 0; i < 300; i++) {
        char path[4096];
        snprintf(path, sizeof(path), "%s/lib%d.so", argv[1], i);
        handles[i] = dlopen(path, RTLD_NOW);
        ((void *(*)(size_t))dlsym(handles[i], "entry"))(1000000 + i);
        if (i >= 100 && i % 7 == 0)
            dlclose(handles[i - 100]);
    }
}
"""


@both_engines
def test_each_of_many_libraries_is_named(tmp_path, engine):
    plugin = compiled(tmp_path, PLUGIN, "-shared", "-fPIC")
    for number in range(300):
        shutil.copy(plugin, tmp_path / f"lib{number}.so")
    run(*record_command(engine, tmp_path / "trace", compiled(tmp_path, HOST), tmp_path))
    seen = {
        event["size"] - 1_000_000: event["stack"]
        for event in events(tmp_path / "trace")
        if event["type"] == "alloc" and event["size"] >= 1_000_000
    }
    assert sorted(seen) == list(range(300))
    for number, stack in seen.items():
        assert stack[0]["module"].endswith(f"lib{number}.so")
        assert [frame["function"] for frame in stack[:2]] == ["entry", "main"]
