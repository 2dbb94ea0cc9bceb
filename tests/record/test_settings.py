"""Settings as people write them."""

import pytest
from lab import ON

ONE_ARRAY = "import numpy as np; a = np.empty(1000, 'u1')"


@pytest.mark.parametrize("way", ["variable", "flag", "keyword"])
def test_a_tilde_is_the_home_folder(lab, way):
    home = {"HOME": str(lab.folder / "home")}
    if way == "variable":
        lab.python(lab.write(ONE_ARRAY), env={**home, **ON, "MEMTRACE_DIR": "~/out"})
    elif way == "flag":
        lab.memtrace("run", "--dir=~/out", lab.write(ONE_ARRAY), env=home)
    else:
        job = f"import memtrace\nwith memtrace.trace(dir='~/out'): {ONE_ARRAY}"
        lab.python(lab.write(job), env=home)
    assert lab.file("**/*.memtrace").parent == lab.folder / "home/out"


def test_all_is_every_space_and_every_rank(lab):
    env = {"MEMTRACE_RANKS": " ALL", "PMI_RANK": "7"}
    process = lab.trace(ONE_ARRAY, "--spaces", "all", env=env)
    assert (process["rank"], process["spaces"]["Host"]["peak_bytes"]) == (7, 1000)


@pytest.mark.parametrize("way", ["variable", "run", "scope"])
def test_a_misspelt_variable_is_named_once(lab, way):
    env = {"MEMTRACE_DEPHT": "3", "MEMTRACE_COLOUR_SCHEME": "x", "MEMTRACE_QUIET": "1"}
    job = lab.write("""
        import subprocess, sys, memtrace
        for _ in range(2):
            with memtrace.trace():
                subprocess.run([sys.executable, "-c", "pass"])
    """)
    if way == "run":
        result = lab.memtrace("run", job, env=env)
    else:
        result = lab.python(job, env={**env, **(ON if way == "variable" else {})})
    assert result.stderr.splitlines() == [
        "memtrace: MEMTRACE_COLOUR_SCHEME is not a setting, and is ignored.",
        "memtrace: MEMTRACE_DEPHT is not a setting, and is ignored. Did you mean MEMTRACE_DEPTH?",
    ]


@pytest.mark.cupy
def test_explain_does_not_miss_cupti_where_there_is_no_gpu(lab):
    if "HOSTCUDA_SHIM" not in lab.environment:
        pytest.skip("there is a GPU")
    job = lab.write("import cupy; a = cupy.empty(1000, 'u1')")
    assert "CUPTI" not in lab.python(job, env={**ON, "MEMTRACE_EXPLAIN": "1"}).stderr
    assert "CUPTI" in lab.python(job, env={**ON, "MEMTRACE_COPIES": "1"}).stderr
