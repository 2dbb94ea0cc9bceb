"""pytest, IPython and Dask, each the real thing."""

import importlib.util
import json

import pytest
from lab import MIB


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


USERS_TESTS = """
    import numpy as np, pytest
    pytestmark = pytest.mark.memtrace_limit(Host="3 MiB")
    def test_at_the_limit():
        np.empty(3 << 20, "u1")
    def test_above():
        first = np.empty(3 << 20, "u1")
        second = np.empty(1 << 20, "u1")
    @pytest.mark.memtrace_limit(host=10 << 20, Cuda=0)
    def test_with_its_own_limit():
        np.empty(9 << 20, "u1")
    @pytest.mark.memtrace_limit(Disk="1 MiB")
    def test_with_a_bad_marker():
        pass
    def test_that_fails_by_itself():
        assert np.empty(5 << 20, "u1") is None
"""


@pytest.mark.parametrize("flags", [[], pytest.param(["-n2"], marks=needs("xdist"))])
def test_pytest_limits_and_list(lab, flags):
    lab.write(USERS_TESTS, "test_users.py")
    output = lab.python("-m", "pytest", "--memtrace", "--strict-markers", *flags, status=1).stdout
    text = " ".join(output.split())
    assert "3 failed, 2 passed" in text
    assert "Host peaked at 4.0 MiB, above its limit of 3.0 MiB" in text
    assert '3.0 MiB test_users.py:6 first = np.empty(3 << 20, "u1")' in text
    assert "there is no space 'Disk'" in text
    assert (
        "Top holder 9.0 MiB Host test_users.py::test_with_its_own_limit test_users.py:10 5.0 MiB"
        in text
    )
    assert lab.files("*.mem*") == []
    without_the_list = lab.python("-m", "pytest", *flags, status=1).stdout
    assert "3 failed, 2 passed" in without_the_list
    assert "hungriest" not in without_the_list


def test_a_limit_from_a_fixture_holds_even_with_open_mocked(lab):
    tests = """
        from unittest import mock
        import numpy as np, pytest
        @pytest.fixture(autouse=True)
        def limit(request):
            request.applymarker(pytest.mark.memtrace_limit(Host="1 MiB"))
        @pytest.mark.parametrize("size", [1 << 20, 2 << 20])
        def test_it(size, monkeypatch):
            np.empty(size, "u1")
            monkeypatch.setattr("builtins.open", mock.mock_open(read_data="x"))
    """
    lab.write(tests, "test_users.py")
    output = lab.python("-m", "pytest", status=1).stdout
    assert "1 failed, 1 passed" in output
    assert "Host peaked at 2.0 MiB" in output


def test_a_traced_pytest_gives_no_warning(lab):
    lab.write("def test_it(): pass", "test_users.py")
    assert "1 passed in" in lab.memtrace("run", "-m", "pytest", "-W", "error").stdout


def test_the_unused_pytest_plugin_loads_no_recorder(lab):
    lab.write(
        "import sys\ndef test_it(): assert 'memtrace._record' not in sys.modules", "test_users.py"
    )
    assert "1 passed" in lab.python("-m", "pytest").stdout


@needs("ipykernel")
@needs("matplotlib")
def test_the_cell_magic_in_a_real_kernel(lab):
    cells = [
        "%load_ext memtrace",
        "import numpy as np\ndef build():\n    return np.empty(1 << 20, 'u1')",
        "%%memtrace\n\nhelped = build()\nown = np.empty(2 << 20, 'u1')  # <b>\nown.size",
        "helped.size",
        "%%memtrace\nnp.empty(7, 'u1') and 1 / 0",
        "%%memtrace\n12345;",
    ]
    lab.write(f"""
        import json
        from jupyter_client.manager import start_new_kernel
        kernel, client = start_new_kernel()
        outputs = []
        for cell in {cells!r}:
            outputs.append([])
            client.execute_interactive(cell, timeout=100, output_hook=lambda m: outputs[-1].append(m["content"]))
        client.stop_channels(), kernel.shutdown_kernel()
        print(json.dumps(outputs))
    """)
    outputs = json.loads(lab.python("job.py", env={"IPYTHONDIR": "ipython"}).stdout)
    tables, picture, value = (output["data"] for output in outputs[2] if "data" in output)
    text = " ".join(tables["text/plain"].split())
    assert "who holds the peak of 3.0 MiB" in text
    assert "2.0 MiB In[3]:4 own = np.empty(2 << 20, 'u1')" in text
    assert "1.0 MiB In[2]:3 return np.empty(1 << 20, 'u1')" in text
    assert "&lt;b&gt;" in tables["text/html"]
    assert picture["image/png"].startswith("iVBOR")
    assert value["text/plain"] == str(2 * MIB)
    assert [output["data"]["text/plain"] for output in outputs[3] if "data" in output] == [str(MIB)]
    assert [output["ename"] for output in outputs[4] if "ename" in output] == ["ValueError"]
    assert "In[5]:2" in str(outputs[4])
    (shown,) = (output["data"]["text/plain"] for output in outputs[5] if "data" in output)
    assert "allocated no arrays" in shown
    assert lab.files("*.mem*") == []


@needs("distributed")
def test_dask_with_a_killed_worker(lab):
    lab.write("""
        import os, sys, time, distributed, memtrace, numpy as np
        def load(size):
            return np.empty(size, "u1")
        def scratch(size):
            return np.empty(size, "u1").size
        if __name__ == "__main__":
            options = dict(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
            with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
                plugin = memtrace.DaskPlugin()
                client.register_plugin(plugin)
                assert not any(client.run(lambda: "cupy" in sys.modules).values())
                kept = client.submit(load, 3 << 20, workers=[0])
                client.submit(scratch, 5 << 20, workers=[1]).result(), distributed.wait(kept)
                names = client.run(lambda dask_worker: (dask_worker.name, os.getpid()))
                victim = dict(names.values())[1]
                os.kill(victim, 9)
                while len(set(client.run(os.getpid, on_error="ignore").values()) - {victim}) < 2:
                    time.sleep(0.1)
                client.submit(scratch, 7 << 20, workers=[1]).result()
                print(len(plugin.collect(client, "collected")), victim)
    """)
    (lab.folder / "elsewhere").mkdir()
    count, victim = lab.python(
        "job.py", env={"TMPDIR": str(lab.folder / "elsewhere")}
    ).stdout.split()
    summary = lab.summary("collected")
    tasks = {
        (task["name"], task["peak_bytes"] // MIB, task["live_bytes"] // MIB, process["complete"])
        for process in summary["processes"]
        for task in process["tasks"]
    }
    assert tasks == {("load", 3, 3, True), ("scratch", 5, 0, False), ("scratch", 7, 0, True)}
    (job,) = summary["jobs"]
    assert [process["pid"] for process in job["unfinished"]] == [int(victim)]
    assert len(lab.files("collected/*.memspace_usage")) == int(count) == 3
    assert "scratch Host 7.0 MiB worker 1" in lab.text("collected")
    assert 'job.py:5 return np.empty(size, "u1").size' in lab.text("collected")


@needs("distributed")
def test_dask_workers_that_are_threads_share_a_trace(lab):
    lab.write("""
        import distributed, memtrace, numpy as np
        options = dict(n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None)
        with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
            client.register_plugin(plugin := memtrace.DaskPlugin())
            client.sync(cluster.workers[1].close)
            client.submit(lambda: np.empty(5000, "u1").size).result()
            assert plugin.collect(client, "collected") == plugin.collect(client, "collected")
            client.register_plugin(plugin)
            client.submit(lambda: np.empty(3000, "u1").size).result()
            plugin.collect(client, "second")
            assert memtrace.DaskPlugin().collect(client, "third") == []
    """)
    result = lab.python("job.py", env={"TMPDIR": str(lab.folder)})
    assert [task["peak_bytes"] for task in lab.process("collected")["tasks"]] == [5000]
    assert [task["peak_bytes"] for task in lab.process("second")["tasks"]] == [3000]
    assert result.stderr.count("memtrace: no traces") == 1


def test_pickled_functions_without_a_file_stay_apart(lab):
    process = lab.trace("""
        import numpy as np
        held = []
        for name, size in (("small", 10), ("big", 30)):
            space = {"np": np}
            exec(compile(f"def {name}(): return np.empty({size}, 'u1')", "<dynamic-code>", "exec"), space)
            held.append(space[name]())
    """)
    holders = process["spaces"]["Host"]["at_peak"]
    assert [(h["file"], h["line"], h["bytes"]) for h in holders] == [
        ("<big>", 1, 30),
        ("<small>", 1, 10),
    ]


def test_without_dask_the_plugin_names_the_install_command(lab):
    program = "import sys; sys.modules['distributed'] = None\nfrom memtrace import *\nprint('fine'); DaskPlugin()"
    result = lab.python("-c", program, status=1)
    assert result.stdout == "fine\n"
    assert "pip install distributed" in result.stderr
