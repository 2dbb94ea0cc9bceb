/* memtrace._native: the C that reads traces, replays pools, writes text files and ends a job.
 * It records nothing. _native.pyi describes it. */
#include "_exit/native/module.h"
#include "_export/native/writing.h"
#include "_model/native/replaying.h"
#include "_read/native/reading.h"

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "memtrace._native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (add_reading(module) < 0 || add_replaying(module) < 0 ||
                   add_writing(module) < 0 || add_exit_functions(module) < 0))
        Py_CLEAR(module);
    return module;
}
