"""The heat equation on a plate: implicit time steps, each solved by conjugate gradients.

Runs on the GPU, in all four spaces. With --cpu it runs on NumPy alone.
"""

import argparse

import numpy as np

import memtrace

DIFFUSION = 8.0


def apply_operator(u):
    """(1 - DIFFUSION * Laplacian) u, with a cold boundary."""
    result = (1 + 4 * DIFFUSION) * u
    result[1:] -= DIFFUSION * u[:-1]
    result[:-1] -= DIFFUSION * u[1:]
    result[:, 1:] -= DIFFUSION * u[:, :-1]
    result[:, :-1] -= DIFFUSION * u[:, 1:]
    return result


def solve(right_side, tolerance=1e-8):
    u = right_side.copy()
    residual = right_side - apply_operator(u)
    direction = residual.copy()
    error = (residual * residual).sum()
    goal = tolerance**2 * float((right_side * right_side).sum())
    iterations = 0
    while float(error) > goal:
        image = apply_operator(direction)
        length = error / (direction * image).sum()
        u += length * direction
        residual -= length * image
        error, previous = (residual * residual).sum(), error
        direction = residual + (error / previous) * direction
        iterations += 1
    return u, iterations


def hot_spots(size):
    axis = np.linspace(-1, 1, size)
    stripes = np.sin(9 * axis) > 0.9
    return 100.0 * np.outer(stripes, stripes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--size", type=int, default=4096, help="points along each side")
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()
    shape = (options.steps, options.size // 4, options.size // 4)

    with memtrace.region("set-up"):
        temperature = hot_spots(options.size)
        if options.cpu:
            frames = np.empty(shape)
        else:
            import cupy as cp

            plate = cp.empty_like(temperature)
            plate.set(temperature)
            temperature = plate
            # Small pictures of each step, in managed memory, where the host can browse them too.
            frames = cp.ndarray(shape, "f8", cp.cuda.malloc_managed(8 * int(np.prod(shape))))

    for step in range(options.steps):
        with memtrace.region("solve"):
            temperature, iterations = solve(temperature)
        frames[step] = temperature[3::4, 3::4]

    with memtrace.region("read back"):
        if not options.cpu:
            import cupyx

            temperature = temperature.get(out=cupyx.empty_pinned(temperature.shape))
    print(f"{iterations} iterations in the last step; hottest point {temperature.max():.3f}")


if __name__ == "__main__":
    main()
