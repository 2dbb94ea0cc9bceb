#include "paths.h"

#define MOST_STEPS 10
#define MOST_REPEATS 2
#define LONG_WAY 8 /* the detours of a way that a user would think of last */
#define LONGEST_WAY 1000

/* What the steps so far mean for the next one. */
typedef enum {
    PLAIN,
    AFTER_HIDDEN,
    IN_ATTRIBUTES,
    IN_NAMESPACE,
    IN_CHILDREN, /* one of the dicts in which a torch.nn.Module keeps its attributes */
    IN_THREADS,  /* a threading.local's dict of each thread's attributes */
    FINISHED,    /* the rest is some library's business */
} Next;

static VECTOR(Path) paths;
static Table numbers;

PathId path_number(Path path)
{
    Fields *known = scratch_entry(&numbers, hash_bytes(&path, sizeof path));
    if (!known->id)
        known->id = 1 + PUSH(paths, path);
    return known->id;
}

Path path_get(PathId id)
{
    return paths.items[id - 1];
}

/* How a module's names are written: with its own before them, but for the main program's. */
static Words module_prefix(PyObject *name)
{
    bool is_main = string_is(name, "__main__") || string_is(name, "__mp_main__");
    return is_main || !name || !PyUnicode_Check(name) ? 0
                                                      : words_add(words_add_string(0, name), ".");
}

static PyObject *file_of_globals(PyObject *globals)
{
    PyObject *file = stored_item(globals, "__file__");
    if (!file) /* Python takes it from the main program when that ends */
        file = stored_attribute(stored_item(globals, "__loader__"), "path");
    return file && PyUnicode_Check(file) ? file : NULL;
}

static Path path_to_cache(PyObject *cache)
{
    PyObject *function = stored_attribute(cache, "__wrapped__");
    Path path = {.cause = CAUSE_CACHE, .detours = LONGEST_WAY};
    if (function && PyFunction_Check(function))
        path.file = ((PyCodeObject *)PyFunction_GET_CODE(function))->co_filename;
    path.text = words_add_string(module_prefix(stored_attribute(cache, "__module__")),
                                 stored_attribute(cache, "__qualname__"));
    path.origin = file_is_own(path.file) ? FROM_OWN : FROM_LIBRARY;
    return path;
}

/* Some objects are the whole answer, however they were reached. */
static Path leave(Path path, const Node *node, Label label)
{
    if (node->sort == FUNCTION_CACHE && label.relation == HIDDEN) {
        path = path_to_cache(node->object);
    } else if (node->sort == PLAN_CACHE) {
        path = (Path){.cause = CAUSE_CACHE, .origin = FROM_LIBRARY, .detours = LONG_WAY};
        path.text = words_add(0, "cupy.fft.config.get_plan_cache()");
    } else if (node->sort == COPY_WATCHER) {
        path = (Path){.cause = CAUSE_TEMPORARY, .origin = FROM_LIBRARY, .detours = LONG_WAY};
        path.text = words_add(0, "<waiting for its copy>");
    } else {
        return path;
    }
    path.next = FINISHED;
    return path;
}

PathId path_begin(const Node *node)
{
    Path path = {.origin = node->origin, .cause = CAUSE_VARIABLE};
    if (node->sort == GLOBALS) {
        path.file = file_of_globals(node->object);
        path.stem = module_prefix(stored_item(node->object, "__name__"));
    } else if (node->sort == VARIABLES) {
        PyCodeObject *code = frame_code(frame_of(node));
        path.function = code->co_qualname;
        path.file = code->co_filename;
        path.cause = node->is_called ? CAUSE_TEMPORARY : CAUSE_VARIABLE;
    } else if (node->origin == FROM_OWN) {
        path.text = words_add(0, "sys.exception()");
        path.cause = CAUSE_EXCEPTION;
        path.is_handled = true;
    } else {
        path.cause = node->origin == FROM_STACK ? CAUSE_TEMPORARY : CAUSE_UNKNOWN;
    }
    return path_number(path);
}

/* A long walk keeps its start and its last step, so the links of a chain are all kept alike. */
static Path step(Path path, const char *before, Name name, const char *after)
{
    bool is_attribute = *before == '.';
    Words attribute = is_attribute ? words_add_name(0, name) : 0;
    bool is_repeat = attribute && attribute == path.last_attribute;
    if (!path.stem && (path.steps == MOST_STEPS || (is_repeat && path.repeats == MOST_REPEATS)))
        path.stem = words_add(path.text, ELLIPSIS);
    if (path.stem) {
        path.text = path.stem;
    } else {
        path.steps++;
        path.detours++;
        path.repeats = is_repeat ? path.repeats + 1 : 1;
        path.last_attribute = attribute;
        if (path.next == AFTER_HIDDEN)
            path.text = words_add(path.text, ELLIPSIS);
    }
    path.text = words_add(path.text, before);
    path.text = words_add_name(path.text, name);
    if (after)
        path.text = words_add(path.text, after);
    path.next = PLAIN;
    return path;
}

/* IPython has several names for a cell's result, of which Out[*] is the one to clear. */
static bool is_output_alias(PyObject *name)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(name);
    for (Py_ssize_t at = 0; at < length; at++) {
        Py_UCS4 point = PyUnicode_READ_CHAR(name, at);
        if (point != '_' && !(at && Py_UNICODE_ISDECIMAL(point)))
            return string_is(name, "_oh");
    }
    return true;
}

static Path first_step(Path path, Name name)
{
    path.text = words_add_name(path.stem, name);
    path.stem = 0;
    path.steps = 1;
    path.detours += !name.string || is_output_alias(name.string) ? LONG_WAY : 1;
    path.next = PLAIN;
    return path;
}

/* A variable of a frame that is not running: a generator's, or that of a finished call. */
static Path enter_frame(Path path, const Node *parent, Name name)
{
    PyCodeObject *code = frame_code(frame_of(parent));
    bool is_own = file_is_own(code->co_filename), is_generator = !PyFrame_Check(parent->object);
    Path fresh = {code->co_qualname, code->co_filename, .cause = path.cause,
                  .origin = is_own ? FROM_OWN : FROM_CALL};
    if (is_generator && is_own) {
        fresh.cause = path.cause == CAUSE_EXCEPTION ? CAUSE_EXCEPTION : CAUSE_VARIABLE;
        return first_step(fresh, name);
    }
    if (path.is_handled || (!path.text && path.cause == CAUSE_EXCEPTION)) {
        fresh.detours = LONG_WAY;
        return first_step(fresh, name);
    }
    if (!path.text)
        return path;
    path.next = PLAIN;
    path.detours += is_own ? LONG_WAY : 2 * LONG_WAY;
    return step(step(path, ARROW, (Name){.string = code->co_name}, NULL), ARROW, name, NULL);
}

static Path enter_cell(Path path, int index)
{
    PyFunctionObject *function = (PyFunctionObject *)path.closure;
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    path.closure = NULL;
    if (index >= code->co_nfreevars)
        return path;
    Name name = {.string = code->co_name};
    Name cell = {.string = PyTuple_GET_ITEM(code->co_localsplusnames,
                                            code->co_nlocalsplus - code->co_nfreevars + index)};
    if (path.cause == CAUSE_VARIABLE || path.cause == CAUSE_UNKNOWN)
        path.cause = CAUSE_CLOSURE;
    if (!path.text) {
        path.file = code->co_filename;
        path = first_step(path, name);
    } else if (path.text != words_add_name(0, name)) {
        path = step(path, ARROW, name, NULL);
    }
    return step(path, ARROW, cell, NULL);
}

static Path attribute_step(Path path, Name name)
{
    if (name_is(name, "_modules") || name_is(name, "_parameters") || name_is(name, "_buffers")) {
        path.next = IN_CHILDREN;
        return path;
    }
    path.detours += name_is(name, "__class__") || name_is(name, "__self__");
    return step(path, ".", name, NULL);
}

static Path named_step(Path path, const Node *parent, Label label)
{
    bool is_attribute = path.next == IN_ATTRIBUTES || path.next == IN_CHILDREN;
    switch (label.relation) {
    case ATTRIBUTES:
        path.next = IN_ATTRIBUTES;
        return path;
    case ATTRIBUTE:
        return attribute_step(path, label.name);
    case VALUE:
        return is_attribute ? attribute_step(path, label.name) : step(path, "['", label.name, "']");
    case ITEM:
        if (path.next == IN_THREADS) {
            path.next = IN_ATTRIBUTES;
            return path;
        }
        if (path.next == IN_ATTRIBUTES)
            return step(path, ".", (Name){.literal = ANY_ATTRIBUTE}, NULL);
        return step(path, "[*]", (Name){0}, NULL);
    case KEY:
        path.detours += LONG_WAY;
        return step(path, ".", (Name){.literal = "keys()[*]"}, NULL);
    case HIDDEN:
        path.next = parent->sort == THREAD_LOCAL ? IN_THREADS : AFTER_HIDDEN;
        return path;
    default:
        return path;
    }
}

PathId path_extend(PathId id, const Node *parent, Label label, const Node *part)
{
    Path path = leave(path_get(id), parent, label);
    bool is_start = parent->sort == GLOBALS || parent->sort == VARIABLES;
    if (path.next == FINISHED)
        return path_number(path);
    if (label.relation == TRACEBACK || (part && PyTraceBack_Check(part->object)))
        path.cause = CAUSE_EXCEPTION;

    if (label.relation == VARIABLE)
        path = is_start ? first_step(path, label.name) : enter_frame(path, parent, label.name);
    else if (parent->sort == GLOBALS && label.relation == ITEM)
        path = first_step(path, (Name){.literal = path.stem ? ANY_ATTRIBUTE : "globals()[*]"});
    else if (is_start && label.relation == ATTRIBUTES)
        path.next = IN_NAMESPACE;
    else if (path.next == IN_NAMESPACE && label.relation == VALUE)
        path = first_step(path, label.name);
    else if (is_start || path.next == IN_NAMESPACE)
        path = (Path){.cause = parent->sort == VARIABLES ? CAUSE_TEMPORARY : CAUSE_UNKNOWN,
                      .origin = FROM_STACK};
    else if (label.relation == CLOSURE)
        path.closure = parent->object;
    else if (path.closure)
        path = enter_cell(path, label.index);
    else if (path.text)
        path = named_step(path, parent, label);
    return path_number(path);
}
