"""Each phase has a lower peak than the one before, for another reason."""

import cupy as cp


def spectrum():
    x = cp.ones((256, 100003), "c8")
    y = cp.fft.fft(x)
    cp.fft.config.get_plan_cache().clear()
    return abs(x[0, 0] + y[0, 0])


def likelihood():
    p = cp.ones((5 << 20, 8), "f4")
    p = cp.log(2 * cp.pi) + p
    q = cp.exp(p)
    return (p * q).max() + p.max() + q.max()


def amplitude():
    x = cp.ones(70 << 20, "f4")
    y = cp.sqrt(x * 2)
    return x.max() + y.max()


def converted():
    x = cp.ones(90 << 20, "f4")
    y = x.astype("f4")
    return y.max() + x.max()


for phase in (spectrum, likelihood, amplitude, converted):
    print(round(float(phase())))
