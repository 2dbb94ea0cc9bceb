"""The further paths that keep a block, and the mark for those that a scan cannot name."""


def test_every_other_keeper_is_listed_or_the_list_is_marked(scan_of):
    scan = scan_of("""
        import ctypes, types

        def inner(parameter, holder):
            scan()

        def outer():
            passed = new(1)
            inner(passed, box)

        first = second = new(2)
        box = types.SimpleNamespace(array=new(3))
        whole = new(4)
        parts = [whole[:8], whole[8:]]
        alone, leaked, popular = new(5), new(6), new(7)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(leaked))
        globals().update({f"name{n}": popular for n in range(20)})
        outer()
    """)
    assert [(scan.of_kib(kib).path, scan.of_kib(kib).also) for kib in range(1, 7)] == [
        ("passed", [("parameter", "inner")]),
        ("first", [("second", "")]),
        ("box.array", [("holder.array", "inner")]),
        ("whole", [("parts[*]", "")]),
        ("alone", []),
        ("leaked", [("?",)]),
    ]
    assert ("?",) in scan.of_kib(7).also


def test_what_a_running_call_was_given_is_kept_by_its_variables_alone(scan_of, lab):
    library = """
        def inner(*operands, xp, **options):
            try:
                xp.empty(1 << 50, "u1")
            except MemoryError:
                pass
        def decorated(*args, **kwargs):
            inner(*args, **kwargs)
        def wait(*operands, started, over):
            started.set()
            over.wait()
    """
    lab.write(library, "site-packages/library.py")
    scan = scan_of("""
        import sys, threading
        sys.path.append(__file__.replace("job.py", "site-packages"))
        import library

        plain, listed, named, nested, elsewhere = (new(kib) for kib in range(1, 6))
        started, over = threading.Event(), threading.Event()
        threading.Thread(target=lambda: library.wait(elsewhere, started=started, over=over)).start()
        started.wait()
        library.decorated(plain, [listed], out=named, pairs=[(nested, 0)], xp=xp)
        over.set()
    """)
    assert [(scan.of_kib(kib).path, scan.of_kib(kib).also) for kib in range(1, 6)] == [
        ("plain", [("args[*]", "decorated"), ("operands[*]", "inner")]),
        ("listed", [("args[*][*]", "decorated")]),
        ("named", [("kwargs['out']", "decorated"), ("options['out']", "inner")]),
        ("nested", [("kwargs['pairs'][*][*]", "decorated")]),
        ("elsewhere", [("operands[*]", "wait")]),
    ]
