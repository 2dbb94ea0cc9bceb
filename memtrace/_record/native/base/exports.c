#include "exports.h"

Export *exports;

int exports_add_to(PyObject *module)
{
    for (Export *each = exports; each; each = each->next)
        if ((each->type ? PyModule_AddType(module, each->type)
                        : PyModule_AddFunctions(module, each->functions)) < 0)
            return -1;
    return 0;
}
