"""A job that makes heap scans dear: many objects, and a peak that creeps up through many stacks."""

import cupy as cp
import cupyx.scipy.ndimage as ndimage

records = [{"tags": [number]} for number in range(100_000)]


def smoothed(image, depth):
    return smoothed(ndimage.uniform_filter(image, 3) * 1.01, depth - 1) if depth else image


def main():
    results = []
    for step in range(120):
        image = cp.ones((2048, 2048), "f4")
        results.append(smoothed(image, step % 12))
    print(float(sum(result.max() for result in results)))


main()
