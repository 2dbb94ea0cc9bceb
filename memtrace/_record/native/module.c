/* Builds memtrace._record._core from the functions and types that the other files register. */
#include "module.h"

#include "core/streams.h"
#include "cpython/frames.h"

Export *exports;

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
    if (module && PyModule_AddIntMacro(module, DEPTH_LIMIT) < 0)
        Py_CLEAR(module);
    for (Export *each = exports; module && each; each = each->next)
        if ((each->type ? PyModule_AddType(module, each->type)
                        : PyModule_AddFunctions(module, each->functions)) < 0)
            Py_CLEAR(module);
    return module;
}
