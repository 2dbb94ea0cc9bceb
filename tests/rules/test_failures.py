"""What the summary answers when an allocation fails."""

import pytest
from lab import codes

RETRY = """
    import cupy as cp
    cp.get_default_memory_pool().set_limit(1024 << 20)
    def process(mib):
        inputs = cp.empty(mib << 20, "u1")
        hidden = cp.empty_like(inputs)
        outputs = [cp.empty_like(hidden), 1]
    try:
        process(400)
    except MemoryError:
        {}
"""


@pytest.mark.cupy
def test_out_of_memory_is_answered_with_what_can_be_freed(lab):
    process = lab.trace(RETRY.format("process(200)"), status=1)
    assert process["died_of_memory"]
    for text in (lab.text(), " ".join(lab.result.stderr.replace("memtrace:", "").split())):
        assert (
            "It wanted a (209715200,) uint8 array for cp.empty_like(inputs). It fell 176.0 MiB short."
            in text
        )
        assert (
            "400.0 MiB as (419430400,) uint8, kept by an exception's traceback: inputs in process"
            in text
        )
        assert "Retry after the except block has ended" in text
        assert (
            "The changes below free up to 800.0 MiB, which is enough for this allocation. Later ones may need more."
            in text
        )
        assert "set_limit() or" not in text


@pytest.mark.cupy
def test_the_fatal_failure_and_its_remedy_come_first(lab):
    source = """
        import contextlib, cupy as cp
        cp.get_default_memory_pool().set_limit(200 << 20)
        with contextlib.suppress(MemoryError):
            cp.empty(1 << 30, "u1")
        weights, rows = cp.empty(16 << 20, "u1"), []
        while True:
            rows.append(cp.empty((1024, 1024), "f4")[0])
    """
    process = lab.trace(source, status=1)
    text = lab.text()
    in_order = [
        "the last ended the program job.py:7 failed to get 4.0 MiB",
        "The changes below free up to 183.8 MiB",
        "184.0 MiB of Cuda from job.py:7, as 46 \N{MULTIPLICATION SIGN} (1024, 1024) float32, is kept by"
        " rows[*]: views of 4.0 KiB keep 4.0 MiB each. It keeps growing. A view",
        "Held then",
        "Earlier, job.py:4 failed to get 1024.0 MiB",
    ]
    assert sorted(in_order, key=text.index) == in_order
    assert codes(process) == ["out_of_memory", "view"]
    assert (text.count("rows[*]"), text.count("kept by weights")) == (1, 1)


@pytest.mark.cupy
@pytest.mark.parametrize(("earlier", "peak_table"), [(1, False), (192, True)])
def test_the_peak_gets_a_table_only_if_it_differs_from_the_fatal_failure(lab, earlier, peak_table):
    source = f"""
        import cupy as cp
        cp.get_default_memory_pool().set_limit(200 << 20)
        cp.empty({earlier} << 20, "u1")
        weights = cp.empty(128 << 20, "u1")
        gradients = cp.empty_like(weights)
    """
    lab.trace(source, status=1)
    assert "Held then Line Source Calls 128.0 MiB job.py:4" in lab.text()
    assert ("Cuda: who holds the peak" in lab.text()) == peak_table


@pytest.mark.cupy
def test_the_limit_is_the_advice_where_nothing_can_be_freed(lab):
    assert not lab.trace(RETRY.format("pass"))["died_of_memory"]
    assert "It wanted a (419430400,) uint8 array for cp.empty_like(hidden)." in lab.text()
    assert "If all that was held is needed, pool.set_limit() or" in lab.text()


@pytest.mark.cupy
def test_failed_requests_of_one_line_are_not_all_given_the_last_size(lab):
    source = """
        import contextlib, cupy as cp
        cp.get_default_memory_pool().set_limit(200 << 20)
        for mib in (400, 350, 250):
            with contextlib.suppress(MemoryError):
                cp.empty(mib << 20, "u1")
    """
    lab.trace(source)
    assert "the last of its 3 failed requests for 250.0 MiB to 400.0 MiB," in lab.text()
