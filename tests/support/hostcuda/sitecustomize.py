"""Puts hostcuda under CuPy in any Python that has this folder on its path, when CuPy is imported."""

import sys


class BeforeCupy:
    def find_spec(self, name, path=None, target=None):
        if name == "cupy" and "hostcuda" not in sys.modules:
            import hostcuda

            hostcuda.install()


sys.meta_path.insert(0, BeforeCupy())
