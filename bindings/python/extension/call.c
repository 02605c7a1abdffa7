/* _core.run() and _core.submit(), through which every call goes. */
#include "call.h"

/* These flags are added to the kind. */
enum { GROUPED = 256, EQUAL_ROWS = 512, KIND_FLAGS = GROUPED | EQUAL_ROWS };

/* A refused blocking call waits this long for the peers to hear of it. */
#define REFUSAL_NS UINT64_C(1000000000)

static _Thread_local int submissions; /* under way on this thread */

bool rondel__inside_call(void)
{
    return submissions > 0;
}

static rondel_status start(python_call *call, const call_arguments *arguments,
                           const rondel_tensor *list, size_t count)
{
    const call_spec spec = {.kind = call->kind,
                            .name = arguments->name,
                            .tensors = list,
                            .count = count,
                            .op = arguments->op,
                            .root = arguments->root,
                            .tag = arguments->tag,
                            .splits = call->splits,
                            .rank = &call->rank,
                            .options = &arguments->options};
    PyThreadState *thread;
    rondel_status status;

    if (!(arguments->options.flags & RONDEL_ORDERED))
        return call_start(arguments->set->group, &spec, &call->request);
    /* This may launch a kernel, which blocks while the GPU's queue is full. */
    thread = PyEval_SaveThread();
    status = call_start(arguments->set->group, &spec, &call->request);
    PyEval_RestoreThread(thread);
    return status;
}

static rondel_status record(const python_call *call,
                            const call_arguments *arguments,
                            const rondel_tensor *list)
{
    if (call->count > 0 && call->traits & WRITES && !call->has_out) {
        PyErr_SetString(PyExc_ValueError,
                        "out is None, but this rank gets a result");
        return RONDEL_PENDING;
    }
    *arguments->planned = (planned_call){.options = arguments->options,
                                         .op = arguments->op,
                                         .root = arguments->root};
    if (call->count > 0)
        arguments->planned->tensor = *list;
    return RONDEL_OK;
}

/* ---- Making the call ---- */

static python_call *create(const call_arguments *arguments, long kind,
                           size_t count)
{
    python_call *call =
        PyMem_Calloc(1, sizeof *call + count * sizeof(call_operand));

    if (!call)
        return (python_call *)PyErr_NoMemory();
    call->adapter = Py_NewRef(arguments->given[ARG_ADAPTER]);
    call->status = RONDEL_PENDING;
    call->kind = (call_kind)(kind & ~KIND_FLAGS);
    call->traits = call_traits(call->kind);
    if (kind & EQUAL_ROWS)
        call->traits &= ~ALLOCATES;
    call->grouped = kind & GROUPED;
    call->has_out = arguments->given[ARG_OUT] != Py_None;
    call->set_size = arguments->set->size;
    call->count = count;
    return call;
}

static python_call *create_single(const call_arguments *arguments, long kind)
{
    PyObject *out = arguments->given[ARG_OUT];
    bool has_tensor =
        call_traits((call_kind)(kind & ~KIND_FLAGS)) & (READS | WRITES);
    python_call *call = create(arguments, kind, has_tensor);

    if (call && has_tensor) {
        call->operands[0].tensor = Py_NewRef(arguments->given[ARG_TENSOR]);
        call->operands[0].out = out == Py_None ? NULL : Py_NewRef(out);
    }
    return call;
}

/* A list works in place if it is passed as `out` too. */
static python_call *create_grouped(const call_arguments *arguments, long kind)
{
    bool in_place = arguments->given[ARG_OUT] != Py_None;
    PyObject *tensors = PySequence_Tuple(arguments->given[ARG_TENSOR]);
    python_call *call =
        tensors ? create(arguments, kind, (size_t)PyTuple_Size(tensors)) : NULL;

    for (size_t i = 0; call && i < call->count; i++) {
        PyObject *tensor = PyTuple_GetItem(tensors, (Py_ssize_t)i);

        call->operands[i].tensor = Py_NewRef(tensor);
        call->operands[i].out = in_place ? Py_NewRef(tensor) : NULL;
    }
    Py_XDECREF(tensors);
    return call;
}

static int fill_list(python_call *call, call_arguments *arguments,
                     rondel_tensor *list)
{
    for (size_t i = 0; i < call->count; i++) {
        call_operand *operand = &call->operands[i];
        const tensor_view *input = &operand->input;

        if (rondel__operand_fill(call, operand, arguments->set) < 0)
            return -1;
        list[i] = rondel_tensor_of(
            input->address,
            call->traits & ALLOCATES ? NULL : operand->output.address,
            input->dtype, input->ndim, input->shape);
        list[i].element_bytes = input->element_bytes;
        arguments->options.memory = input->memory;
        arguments->options.stream = input->stream;
    }
    if (arguments->given[ARG_RESIDUAL] != Py_None &&
        rondel__operands_add_residuals(call, arguments->given[ARG_RESIDUAL],
                                       list) < 0)
        return -1;
    return arguments->options.memory == RONDEL_HOST
               ? 0
               : rondel__streams_open(call, &arguments->options);
}

/* If the call did not reach the engine, return RONDEL_PENDING with an
 * exception. */
static rondel_status try_to_start(python_call *call, call_arguments *arguments)
{
    rondel_status status = RONDEL_PENDING;
    rondel_tensor one;
    rondel_tensor *list =
        call->count > 1 ? PyMem_New(rondel_tensor, call->count) : &one;

    if (!list)
        PyErr_NoMemory();
    else if (rondel__read_options(arguments, call) == 0 &&
             fill_list(call, arguments, list) == 0)
        status = arguments->planned ? record(call, arguments, list)
                                    : start(call, arguments, list, call->count);
    if (list != &one)
        PyMem_Free(list);
    return status;
}

/* Return an exception's text as UTF-8 bytes, or NULL with no exception set. */
static PyObject *text_of(PyObject *error)
{
    PyObject *text = PyObject_Str(error);
    PyObject *bytes =
        text ? PyUnicode_AsEncodedString(text, NULL, "backslashreplace") : NULL;

    Py_XDECREF(text);
    PyErr_Clear();
    return bytes;
}

static python_call *submit_refusal(call_arguments *arguments, long kind,
                                   PyObject *error)
{
    PyObject *text = text_of(error);
    python_call *call = create(arguments, kind, 0);
    const rondel_tensor nothing = {.size = sizeof nothing};

    arguments->options = (rondel_options)RONDEL_OPTIONS_INIT;
    arguments->options.refusal = text && PyBytes_Size(text) > 0
                                     ? PyBytes_AsString(text)
                                     : "Python raised an exception";
    if (call && call->traits & (READS | WRITES))
        start(call, arguments, &nothing, 1);
    Py_XDECREF(text);
    return call;
}

/* Handle an exception that came before the engine had the call. The peers wait
 * for the call, so it is submitted as a refusal, which fails it there too.
 * Waiting for that frees the name for a second try. The wait is brief, or a
 * late peer could hide the exception for ever. */
static void refuse(call_arguments *arguments, long kind, bool blocking)
{
    PyObject *type;
    PyObject *error;
    PyObject *trace;
    python_call *call;

    PyErr_Fetch(&type, &error, &trace);
    PyErr_NormalizeException(&type, &error, &trace);
    call = submit_refusal(arguments, kind, error);
    rondel_set_release(arguments->set);
    if (call && call->request && blocking)
        rondel__call_wait(call, REFUSAL_NS);
    rondel__call_drop(call);
    if (!PyErr_Occurred()) {
        PyErr_Restore(type, error, trace);
        return;
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(trace);
}

static long read_kind(PyObject *const *args, Py_ssize_t count)
{
    long kind = count >= ARG_ROOT && count <= ARG_COUNT
                    ? PyLong_AsLong(args[ARG_KIND])
                    : -1;

    if ((size_t)(kind & ~KIND_FLAGS) < CALL_KIND_COUNT)
        return kind;
    PyErr_BadArgument();
    return -1;
}

/* Create the call and submit it. This releases the set. */
static python_call *begin(call_arguments *arguments, long kind, bool blocking)
{
    python_call *call = kind & GROUPED ? create_grouped(arguments, kind)
                                       : create_single(arguments, kind);
    rondel_status status =
        call ? try_to_start(call, arguments) : RONDEL_PENDING;

    if (status < RONDEL_OK)
        rondel__raise(status, rondel_last_error());
    if (status == RONDEL_PENDING)
        refuse(arguments, kind, blocking);
    else
        rondel_set_release(arguments->set);
    if (status == RONDEL_OK)
        return call;
    rondel__call_drop(call);
    return NULL;
}

static python_call *submit(PyObject *const *args, Py_ssize_t count,
                           bool blocking, planned_call *planned)
{
    call_arguments arguments = {.options = RONDEL_OPTIONS_INIT,
                                .planned = planned};
    long kind = read_kind(args, count);
    python_call *call = NULL;

    if (kind < 0)
        return NULL;
    rondel__free_orphans();
    for (Py_ssize_t i = 0; i < ARG_COUNT; i++)
        arguments.given[i] = i < count ? args[i] : Py_None;
    submissions++;
    if (rondel__read_identity(&arguments, (call_kind)(kind & ~KIND_FLAGS)) == 0)
        call = begin(&arguments, kind, blocking);
    else
        rondel_set_release(arguments.set);
    submissions--;
    return call;
}

static PyObject *core_submit(PyObject *Py_UNUSED(module), PyObject *const *args,
                             Py_ssize_t count)
{
    python_call *call = submit(args, count, false, NULL);

    return call ? rondel__handle_of(call) : NULL;
}

PyObject *rondel__call_finish(python_call *call)
{
    PyObject *result = rondel__call_wait(call, UINT64_MAX) == 1
                           ? rondel__call_result(call)
                           : NULL;

    rondel__call_drop(call);
    return result;
}

static PyObject *core_run(PyObject *Py_UNUSED(module), PyObject *const *args,
                          Py_ssize_t count)
{
    python_call *call = submit(args, count, true, NULL);

    return call ? rondel__call_finish(call) : NULL;
}

python_call *rondel__call_describe(PyObject *args, planned_call *planned)
{
    PyObject *items[ARG_COUNT];
    Py_ssize_t count = PyTuple_Size(args);

    for (Py_ssize_t i = 0; i < count && i < ARG_COUNT; i++)
        items[i] = PyTuple_GetItem(args, i);
    return submit(items, count, true, planned);
}

int rondel__add_calls(PyObject *module)
{
#define CALL_KIND_NAME(name, traits) #name,
    static const char *const names[] = {CALL_KINDS(CALL_KIND_NAME)};
    static PyMethodDef functions[] = {
        {"submit", (PyCFunction)(void (*)(void))core_submit, METH_FASTCALL,
         NULL},
        {"run", (PyCFunction)(void (*)(void))core_run, METH_FASTCALL, NULL},
        {0}};

    for (int kind = 0; kind < CALL_KIND_COUNT; kind++)
        if (PyModule_AddIntConstant(module, names[kind], kind) < 0)
            return -1;
    if (PyModule_AddIntMacro(module, GROUPED) < 0 ||
        PyModule_AddIntMacro(module, EQUAL_ROWS) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
