"""Which kept blocks are a finding, and which are not."""

import textwrap

import pytest
from lab import MIB, ON, kept_facts

TIMES = "\N{MULTIPLICATION SIGN}"


FOUR_LEAKS = """
    import functools, gc, numpy as np
    gc.disable()
    class Monitor:
        profiles = None
    class Step:
        def __init__(self):
            self.state, self.again = np.empty(2 << 20, "u1"), self
    @functools.lru_cache(None)
    def transfer(step):
        return np.empty(3 << 20, "u1")
    def callback():
        image = np.empty(1 << 20, "u1")
        return lambda: image
    monitor, callbacks = Monitor(), []
    monitor.profiles = []
    for step in range(20):
        monitor.profiles.append(np.empty((1024, 1024), "f4")[512])
        transfer(step), Step(), callbacks.append(callback())
"""


@pytest.mark.parametrize("flags", [[], ["--explain"], ["--max-size=1KiB"]])
def test_four_ordinary_leaks_open_the_summary(lab, flags):
    host = lab.trace(FOUR_LEAKS, *flags)["spaces"]["Host"]
    assert kept_facts(host["kept_at_exit"]) == [
        (17, 80, 20, "view"),
        (10, 60, 20, "cache"),
        (7, 40, 20, "garbage"),
        (12, 20, 20, "closure"),
    ]
    answer = f"80.0 MiB 20 {TIMES} (1024, 1024) float32 job.py:17 monitor.profiles[*]: views of 4.0 KiB keep 4.0 MiB each"
    text = lab.text()
    words = [".copy() of the part", "cache_clear()", "weakref", "capture"]
    if "--explain" in flags:  # the savings have said what to do about two
        assert text.count(".copy()") == text.count("gc.collect()") == 1
        words = words[1::2]
    remedies = [text.index(word) for word in words]
    assert text.index(answer) < remedies[0]
    assert remedies == sorted(remedies)
    assert remedies[-1] < text.index("Peaks Space")
    assert answer in " ".join(lab.result.stderr.split())


def test_a_leak_is_said_once_although_its_line_has_several_expressions(lab):
    source = """
        import numpy as np
        rows = []
        for _ in range(20):
            rows.append((np.ones((1024, 1024), "f4").T + np.arange(1024, dtype="f4"))[512])
        peak = np.empty(32 << 20, "u1")
    """
    lab.trace(source, "--explain")
    text = lab.text()
    assert "views of 4.0 KiB keep 4.0 MiB each; keeps growing" in text
    assert (text.count("keeps growing"), text.count(".copy()")) == (1, 1)


def test_plain_variables_are_named_and_are_no_finding(lab):
    lab.trace("import numpy as np\ngrid = np.empty((4096, 4096))")
    text = lab.text()
    assert "128.0 MiB as (4096, 4096) float64, kept by grid" in text
    assert "What keeps" not in text


HEALTHY = {
    "a tree with parents": """
        class Node:
            def __init__(self, parent=None):
                self.parent, self.children, self.data = parent, [], np.ones(2 << 20)
        def main():
            root = Node()
            for _ in range(4):
                root.children.append(Node(root))
        main()
    """,
    "a cache of two": """
        window = functools.lru_cache(4)(lambda n: np.empty(n << 20))
        for step in range(20):
            window(4 + step % 2)
    """,
    "a model that is a closure": """
        def make_model():
            table = np.empty(10 << 20)
            return lambda x: table[x]
        model = make_model()
    """,
}


@pytest.mark.parametrize("flags", [[], ["--explain"]])
@pytest.mark.parametrize("name", HEALTHY)
def test_what_is_in_use_to_the_end_is_no_finding(lab, name, flags):
    source = "import functools, gc, numpy as np; gc.disable()" + textwrap.dedent(HEALTHY[name])
    process = lab.trace(source, *flags)
    assert process["spaces"]["Host"]["kept_at_exit"][0]["bytes"] >= 64 * MIB
    assert " Peaks " not in lab.text()  # the title that parts the overview from any findings


def test_a_view_that_is_left_at_exit_is_no_finding_if_the_peak_had_a_name(lab):
    source = """
        import numpy as np
        def main():
            image = np.empty(40 << 20, "u1")
            np.empty_like(image)
            return image[:8]
        corner = main()
    """
    assert lab.trace(source, "--explain")["spaces"]["Host"]["kept_at_exit"][0]["cause"] == "view"
    assert ".copy()" not in lab.text()


LEFT_AT_EXIT = {
    "task._hooks[*] → <lambda> → image": """
        def logger(image):
            return lambda: image.shape
        task = argparse.Namespace(_hooks=[logger(np.empty(64 << 20, "u1"))])
    """,
    "Batch → again → Batch": """
        class Batch:
            def __init__(self, mib):
                self.data, self.again = np.empty(mib << 20, "u1"), self
        gc.disable()
        Batch(30), Batch(40)
    """,
    "errors[*] → work → image": """
        def work():
            image = np.empty(64 << 20, "u1")
            raise ValueError
        try:
            work()
        except ValueError as error:
            errors = [error]
        raise KeyError
    """,
    "rows[*]: views": """
        def load(mib):
            return np.empty(mib << 20, "u1")
        whole = load(100)
        del whole
        rows = [load(20)[:8] for _ in range(4)]
    """,
}


@pytest.mark.parametrize("flags", [[], ["--explain"]])
@pytest.mark.parametrize("keeper", LEFT_AT_EXIT)
def test_what_was_left_before_the_end_is_a_finding(lab, keeper, flags):
    source = "import argparse, gc, numpy as np" + textwrap.dedent(LEFT_AT_EXIT[keeper])
    lab.trace(source, *flags, status=int("KeyError" in source))
    assert keeper in lab.text().partition("What keeps Host memory alive")[2].partition(" Peaks ")[0]


def test_figures_that_are_left_open_are_kept_by_pyplot(lab):
    pytest.importorskip("matplotlib")
    source = """
        import numpy as np, matplotlib.pyplot as plt
        for _ in range(9):
            figure = plt.figure()
            figure.data = np.empty(8 << 20, "u1")
    """
    kept = lab.trace(source, env={"MPLBACKEND": "agg"})["spaces"]["Host"]["kept_at_exit"]
    assert kept_facts(kept[:2]) == [(4, 64, 8, "variable"), (4, 8, 1, "variable")]
    assert kept[0]["path"].endswith("Gcf.figs[*].canvas.figure.data")
    assert "pyplot keeps each figure until plt.close(figure)." in lab.text()


@pytest.mark.parametrize("call", ["main()", "with memtrace.trace(): main()"])
def test_what_the_fatal_exception_keeps_is_no_leak(lab, call):
    source = f"""
        import memtrace, numpy as np
        def main():
            image = np.empty(128 << 20, "u1")
            raise KeyError
        {call}
    """
    result = lab.python(lab.write(source), env={} if "with" in call else ON, status=1)
    assert lab.process()["raised"] == "KeyError"
    assert "memtrace: Host peak 128.0 MiB" in result.stderr
    assert "an exception's traceback" not in result.stderr
    assert "ended by KeyError" in lab.text()
    assert "memory alive" not in lab.text()
