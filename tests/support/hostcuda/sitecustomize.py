"""Puts hostcuda under CuPy when that is imported. To use it outside the tests, in this folder:

cc -shared -fPIC $(python3-config --includes) -Wl,-soname,libcuda.so.1 shim.c -o /tmp/shim.so
export HOSTCUDA_SHIM=/tmp/shim.so PYTHONPATH=$PWD
"""

import sys


class BeforeCupy:
    def find_spec(self, name, path=None, target=None):
        if name == "cupy" and "hostcuda" not in sys.modules:
            import hostcuda

            hostcuda.install()


sys.meta_path.insert(0, BeforeCupy())
