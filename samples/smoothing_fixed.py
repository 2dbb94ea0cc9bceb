"""smoothing.py, with the two changes that memtrace suggests."""

import sys
from importlib import import_module

xp = import_module("numpy" if "--cpu" in sys.argv else "cupy")


def smooth():
    frames = xp.ones((32, 1024, 1024), "f4")
    image = frames.mean(axis=0)
    del frames
    profiles = []
    for _ in range(100):
        image = (image + image[::-1]) / 2
        profiles.append(image[512].copy())
    volume = xp.broadcast_to(image, (64, 1024, 1024)).copy()
    return float(volume[0, 0, 0]), len(profiles)


print(smooth())
