"""Autograd graphs and failed steps. Each remedy is applied, and its peak is measured."""

import importlib.util

import pytest
from lab import MIB, codes
from nets import PARAMETER_BYTES, trace_each

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

NO_GRAD = "torch.set_grad_enabled(False)"
# A program with a gap for its remedy, that remedy, and how the finding begins.
MISTAKES = {
    "total": (
        """
        total = 0
        for _ in range(6):
            loss = model(batch()).square().mean()
            total += loss{}
        """,
        ".detach()",
        "program.total keeps the autograd graphs of 6 passes of total.py:6",
    ),
    "side": (
        """
        def train():
            log = []
            for _ in range(8):
                out = model(batch())
                log.append(out.softmax(1).exp().log().mean(){})
                out.square().mean().backward()
        train()
        """,
        ".item()",
        "log[*] in train (side.py:8) keeps the autograd graphs of 8 passes of side.py:7",
    ),
    "evaluation": (
        """
        {}
        for _ in range(3):
            x = batch(1024)
            out = model(x)
        """,
        NO_GRAD,
        "evaluation.py:7 builds autograd graphs that no backward pass uses",
    ),
    "views": (
        """
        model, rows = nn.Sequential(nn.Linear(256, 256), nn.Tanh()), []
        torch.set_grad_enabled(not '{0}')
        for _ in range(8):
            hidden = model(batch(4096))
            rows.append(hidden[0]{0})
        """,
        ".clone()",
        "program.rows[*] keeps the autograd graphs of 8 passes of views.py:7",
    ),
}

HEALTHY = {
    "episodes": """
        for length in 3, 4:  # the last episode is cut short
            losses = [model(batch()).square().mean() for _ in range(length)]
            if length == 3:
                sum(losses).backward()
        """,
    "retained": """
        for _ in range(4):
            loss = model(batch()).square().mean()
            loss.backward(retain_graph=True)
        """,
    "summed": """
        total = 0
        for _ in range(6):
            loss = model(batch()).square().mean()
            loss.backward()
            total += loss
        """,
    "interrupted": "loss = model(batch()).sum(); raise KeyboardInterrupt",
}

LIMIT = """
        import psutil, resource
        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (300 << 20), -1))
"""


def peak(process):
    return process["spaces"]["TorchHost"]["peak_bytes"]


def test_each_remedy_gives_its_peak(lab):
    programs = {name: source.format("") for name, (source, *_) in MISTAKES.items()}
    programs |= {f"{name}_fixed": source.format(fix) for name, (source, fix, _) in MISTAKES.items()}
    explained = {name: programs.pop(name) for name in ("side", "views")}
    processes = trace_each(lab, programs | HEALTHY)
    processes |= trace_each(lab, explained | {"summed": HEALTHY["summed"]}, "--explain")
    for name, (_, _, beginning) in MISTAKES.items():
        (finding,) = processes[name]["findings"]
        assert finding["text"].startswith(beginning)
        assert (finding["code"], finding["condition"]) == ("autograd_graph", None)
        assert finding["peak_after_bytes"] == pytest.approx(peak(processes[f"{name}_fixed"]), 0.05)
    assert "no_grad(), and keep a .clone()" in processes["views"]["findings"][0]["text"]
    assert {name: codes(processes[name]) for name in HEALTHY} == {name: [] for name in HEALTHY}
    kept = processes["total"]["spaces"]["TorchHost"]["kept_at_exit"]
    assert (kept[0]["cause"], kept[0]["path"]) == ("autograd_graph", "program.total")


@pytest.mark.no_sanitizer
def test_steps_that_run_out_of_memory(lab):
    programs = {
        "larger": f"""{LIMIT}
        for rows in 1024, 1024, 16384:
            if rows > 1024: limit()
            model(batch(rows)).square().mean().backward(); model.zero_grad()
        """,
        "first": f"{LIMIT}        limit(); model(batch(16384)).square().mean().backward()",
        "leak": f"""{LIMIT}
        limit(); total = 0
        while True:
            total += model(batch(2048)).square().mean()
        """,
    }
    processes = trace_each(lab, programs)
    assert codes(processes["leak"]) == ["out_of_memory", "autograd_graph"]
    assert processes["leak"]["findings"][1]["condition"]
    shares = {}
    for name in "larger", "first":
        assert codes(processes[name]) == ["out_of_memory", "activations"]
        (failure,) = processes[name]["failures"]
        assert failure["kinds"]["parameters"] == PARAMETER_BYTES
        assert failure["kinds"]["activations"] == failure["live_bytes"] - PARAMETER_BYTES
        assert failure["modules"][0]["name"] == "layers[*].mlp[*]"
        text = processes[name]["findings"][1]["text"]
        assert "Checkpointing would free most of the activations of layers[*]" in text
        shares[name] = int(text.partition("% of this batch")[0].split()[-1]) / 100

    steps = "for _ in range(20): model(batch(1)).sum().backward(); model.zero_grad()"
    late = {"late": programs["first"].replace("limit();", f"{steps}\n        limit();")}
    coarse = trace_each(lab, late, "--max-size", "64KiB")["late"]
    assert coarse["coarse"]
    (failure,) = coarse["failures"]
    assert failure["kinds"]["parameters"] == PARAMETER_BYTES
    assert failure["kinds"]["activations"] == failure["live_bytes"] - PARAMETER_BYTES

    room = processes["larger"]["failures"][0]["live_bytes"]
    step = "model(batch({})).square().mean().backward()"
    rows = {"fits": shares["larger"], "too_many": shares["larger"] + 0.05}
    tried = trace_each(lab, {name: step.format(int(16384 * s)) for name, s in rows.items()})
    assert peak(tried["fits"]) <= room < peak(tried["too_many"])
    assert shares["larger"] <= shares["first"] < 0.75
    assert room > 200 * MIB
