#include "autograd.h"

#include "base/exports.h"
#include "search.h"
#include "tensors.h"

/* A torch::autograd::Node. An edge begins with a pointer to one. */
typedef const char *AutogradNode;

static AutogradNode (*grad_fn_of)(const void *tensor);
static struct {
    Py_ssize_t sequence_number, edges; /* in a node */
    Py_ssize_t edge_bytes;
} offsets;

static VECTOR(GraphKeepers) keepers;
static HashTable by_address, by_number; /* the id is the index in `keepers` */

/* Returns false if the walk need not go on: the node knows this tensor, or enough others. */
static bool add_keeper(AutogradNode node, uint32_t tensor)
{
    Fields *known = sandbox_entry(&by_address, (uintptr_t)node);
    uint32_t index = known->id;
    if (!index) {
        index = known->id = PUSH(keepers, (GraphKeepers){0});
        uint32_t number = *(const uint32_t *)(node + offsets.sequence_number);
        sandbox_entry(&by_number, number + UINT64_C(1))->id = index;
    }
    uint32_t *tensors = keepers.items[index].nodes;
    int at = 0;
    while (at < GRAPH_KEEPERS && tensors[at] && tensors[at] != tensor)
        at++;
    return at < GRAPH_KEEPERS && !tensors[at] && (tensors[at] = tensor);
}

static void walk(uint32_t tensor)
{
    static VECTOR(AutogradNode) waiting;
    PUSH(waiting, grad_fn_of(tensor_in(NODE(tensor)->object)));
    while (waiting.count) {
        AutogradNode node = waiting.items[--waiting.count];
        if (!node || !add_keeper(node, tensor))
            continue;
        const char *const *vector = (const char *const *)(node + offsets.edges);
        for (const char *edge = vector[0]; edge < vector[1]; edge += offsets.edge_bytes)
            PUSH(waiting, *(const AutogradNode *)edge);
    }
}

void autograd_search(void)
{
    PUSH(keepers, (GraphKeepers){0});
    EACH (index, reached_nodes)
        if (grad_fn_of && NODE(*index)->kind == TENSOR && NODE(*index)->root < STACK_ROOT)
            walk(*index);
}

GraphKeepers autograd_keepers(uint32_t sequence_number)
{
    const Fields *known = table_find(&by_number, sequence_number + UINT64_C(1));
    return keepers.items[known ? known->id : 0];
}

static PyObject *heap_register_autograd(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_ssize_t function;
    if (!PyArg_ParseTuple(args, "nnnn", &function, &offsets.sequence_number, &offsets.edges,
                          &offsets.edge_bytes))
        return NULL;
    grad_fn_of = (void *)function;
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"heap_register_autograd", heap_register_autograd, METH_VARARGS, NULL})
