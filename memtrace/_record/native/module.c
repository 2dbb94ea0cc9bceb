/* Builds memtrace._record._core from the functions and types that the other files register. */
#include "base/exports.h"

#include "base/streams.h"
#include "cpython/frames.h"

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "memtrace._record._core",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__core(void)
{
    if (PySys_GetObject("__stderr__") != Py_None)
        stderr_remember();
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddIntMacro(module, DEPTH_LIMIT) < 0 || exports_add_to(module) < 0))
        Py_CLEAR(module);
    return module;
}
