"""Follows memtrace's advice as a user would: from its sentences alone, by editing the source."""

import re
import shutil

from lab import SUPPORT, compile_library

_RELEASE = re.compile(
    r"job\.py:(?P<used>\d+)(?:\) is never used)?: (?:put (?P<declare>global [\w, ]+) at the top of"
    r" (?P<function>\w+), and )?(?:set )?(?P<code>.*) after (?:that line|line (?P<line>\d+)"
    r"|the \w+ that spans lines (?P<first>\d+) to (?P<last>\d+))"
)


def applied(source, savings):
    lines = [[line] for line in source.splitlines()]  # each with what is put around it
    statements = source.splitlines()

    def indented(number, code):
        return re.match(" *", statements[number - 1])[0] + code

    for text in (saving["text"] for saving in savings):
        if unused := re.search(r":(\d+)\) is never used(: assign None.*)?$", text):
            code = f"{text.split()[0]} = None" if unused[2] else "pass"
            lines[int(unused[1]) - 1][0] = indented(int(unused[1]), code)
        elif early := re.search(r":(\d+)\) is not needed before job\.py:(\d+)", text):
            origin, target = map(int, early.groups())
            lines[origin - 1][0] = ""
            lines[target - 1][0] = f"{statements[origin - 1]}\n{lines[target - 1][0]}"
        else:
            release = _RELEASE.search(text)
            assert release, text
            for name, number in re.findall(r"holds it too, as (\w+): at job\.py:(\d+)", text):
                call = statements[int(number) - 1].strip().replace(f"({name})", "(held.pop())")
                lines[int(number) - 1][0] = indented(
                    int(number), f"held = [{name}]; del {name}; {call}"
                )
            last = int(release["last"] or release["line"] or release["used"])
            first = int(release["first"] or last)
            lines[last - 1].append(indented(first, release["code"]))
            lines[last - 1][1:] = sorted(
                lines[last - 1][1:], key=lambda s: len(s.lstrip()) - len(s)
            )
            for number, line in enumerate(statements, 1):
                if release["declare"] and f"def {release['function']}(" in line:
                    lines[number - 1].append(indented(number + 1, release["declare"]))
    return "".join(f"{line}\n" for group in lines for line in group)


def put_aside(lab):
    """Moves the files of a run out of the way of the next."""
    (lab.folder / "before").mkdir()
    for path in [lab.file(), *lab.files("*.memspace_usage")]:
        path.rename(lab.folder / "before" / path.name)


def check_advice(lab, process, *flags):
    """Applies the savings to job.py. The program must print the same, and peak as predicted."""
    output, savings = lab.result.stdout, process["savings"]
    put_aside(lab)
    after = lab.trace(applied((lab.folder / "job.py").read_text(), savings), *flags)
    assert lab.result.stdout == output
    for space, predicted in {s["space"]: s["peak_after_bytes"] for s in savings}.items():
        assert abs(after["spaces"][space]["peak_bytes"] - predicted) <= predicted * 0.02, space


def install_launches(lab, folder, *flags):
    """Lets the lab's programs import launches.py, whose calls memtrace sees as CUPTI's."""
    packages = folder / "site-packages"
    library = packages / "libcuda.so.1"
    if not packages.exists():
        packages.mkdir(parents=True)
        for name in ("launches.py", "uploads.py"):
            shutil.copy(SUPPORT / name, packages)
        shim = SUPPORT / "hostcuda/shim.c"
        compile_library(SUPPORT / "cupti.c", library, shim, "-Wl,-soname,libcuda.so.1", *flags)
        for name in ("nvidia/cu13/lib/libcupti.so.13", "nvidia/cuda_cupti/lib/libcupti.so.12"):
            (packages / name).parent.mkdir(parents=True)
            (packages / name).symlink_to(library)
    lab.environment["HOSTCUDA_SHIM"] = str(library)
    lab.environment["PYTHONPATH"] = f"{packages}:{lab.environment['PYTHONPATH']}"
    lab.environment["MEMTRACE_COPIES"] = "1"
