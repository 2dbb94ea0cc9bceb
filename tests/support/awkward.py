"""A program whose names look like markup, to show that every output keeps them as text."""

import xml.etree.ElementTree as xml

SCRIPT_TAG = "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1> $x_1$"
AWKWARD_FILE = "=1+<img src=x onerror=window.hacked=1>.py"
PROGRAM = f"""
    import memtrace, numpy as np
    with memtrace.region({SCRIPT_TAG!r}):
        first = np.empty(2 << 20, "u1")
        exec(compile("second = np.empty(1 << 20, 'u1')", {AWKWARD_FILE!r}, "exec"))
        del first
    try:
        np.empty(1 << 60, "u1")
    except MemoryError:
        pass
"""


def texts_of_svg(text):
    return [
        element.text for element in xml.fromstring(text).iter("{http://www.w3.org/2000/svg}text")
    ]
