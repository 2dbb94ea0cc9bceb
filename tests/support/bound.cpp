// A pybind11 class that shows the collector its array, which its constructor makes.
#include <pybind11/pybind11.h>

namespace py = pybind11;

static int asked_too_soon;

struct Holder {
    explicit Holder(const py::function &make) : array(make())
    {
    }
    py::object array;
};

static int traverse(PyObject *self, visitproc visit, void *arg)
{
    asked_too_soon += !reinterpret_cast<py::detail::instance *>(self)->simple_holder_constructed;
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(py::cast<Holder &>(py::handle(self)).array.ptr());
    return 0;
}

PYBIND11_MODULE(bound, module)
{
    py::class_<Holder>(module, "Holder", py::custom_type_setup([](PyHeapTypeObject *type) {
                           type->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
                           type->ht_type.tp_traverse = traverse;
                       }))
        .def(py::init<const py::function &>());
    module.def("asked_too_soon", [] { return asked_too_soon; });
}
