/* Reads the arguments of a call, other than its tensors. */
#include "call.h"

#include <limits.h>
#include <string.h>

static PyObject *set_id_name;

/* A broadcast from rank 0 comes from this rank. The GIL guards it. */
static int first_root;

static int wrong_type(const char *what, PyObject *value, const char *wanted)
{
    PyErr_Format(PyExc_TypeError, "%s is %.100R, but must be %s", what, value,
                 wanted);
    return -1;
}

static int read_integer(PyObject *value, const char *what, int64_t *integer)
{
    if (!PyIndex_Check(value))
        return wrong_type(what, value, "an integer");
    *integer = PyLong_AsLongLong(value);
    return *integer == -1 && PyErr_Occurred() ? -1 : 0;
}

/* ---- What identifies the call ---- */

static int acquire_set(call_arguments *arguments)
{
    PyObject *process_set = arguments->given[ARG_PROCESS_SET];
    PyObject *id = PyObject_GetAttr(process_set, set_id_name);
    const char *refusal = rondel_process_refusal();
    long number;

    if (!id)
        return wrong_type("process_set", process_set, "a ProcessSet");
    number = id == Py_None ? -1 : PyLong_AsLong(id);
    Py_DECREF(id);
    if (number == -1 && PyErr_Occurred())
        return -1;
    if (refusal) {
        rondel__raise(RONDEL_ERR_STATE, refusal);
        return -1;
    }
    arguments->set = rondel__acquire((int)number);
    if (arguments->set && !arguments->set->group)
        PyErr_Format(PyExc_ValueError, "this rank is not in %R", process_set);
    return arguments->set && arguments->set->group ? 0 : -1;
}

static int read_name(call_arguments *arguments)
{
    PyObject *name = arguments->given[ARG_NAME];
    Py_ssize_t length;

    if (name == Py_None)
        return 0;
    if (!PyUnicode_Check(name))
        return wrong_type("name", name, "a str or None");
    arguments->name = PyUnicode_AsUTF8AndSize(name, &length);
    if (!arguments->name)
        return -1;
    if (strlen(arguments->name) == (size_t)length)
        return 0;
    PyErr_Format(PyExc_ValueError, "the name %.100R has a null character",
                 name);
    return -1;
}

/* Users name ranks of the world, as in Horovod, also in a process set. */
static int read_member(call_arguments *arguments, call_kind kind,
                       const char *what)
{
    int64_t rank;

    if (read_integer(arguments->given[ARG_ROOT], what, &rank) < 0)
        return -1;
    if (rank == 0 && kind == CALL_BROADCAST &&
        arguments->set->size ==
            rondel_size(rondel_world(arguments->set->engine)))
        rank = first_root;
    arguments->root = rank >= 0 && rank <= INT_MAX
                          ? rondel_set_member(arguments->set, (int)rank)
                          : -1;
    if (arguments->root >= 0)
        return 0;
    PyErr_Format(PyExc_ValueError, "%s is %lld, which is no rank of %.300R",
                 what, (long long)rank, arguments->given[ARG_PROCESS_SET]);
    return -1;
}

int rondel__read_identity(call_arguments *arguments, call_kind kind)
{
    if (acquire_set(arguments) < 0)
        return -1;
    if (kind != CALL_SEND && kind != CALL_RECEIVE)
        return read_name(arguments);
    if (read_integer(arguments->given[ARG_NAME], "tag", &arguments->tag) < 0)
        return -1;
    arguments->root = RONDEL_ANY_RANK;
    if (kind == CALL_RECEIVE && arguments->given[ARG_ROOT] == Py_None)
        return 0;
    return read_member(arguments, kind, "peer");
}

/* ---- Options ---- */

/* Read None or a plain int as an op. For anything else, return 0. */
static rondel_op plain_op(PyObject *op)
{
    int overflow;

    if (op == Py_None)
        return rondel_op_of_constant(0);
    return PyLong_Check(op)
               ? rondel_op_of_constant(PyLong_AsLongAndOverflow(op, &overflow))
               : 0;
}

static int read_op(call_arguments *arguments)
{
    PyObject *op = arguments->given[ARG_OP];
    PyObject *average = arguments->given[ARG_AVERAGE];
    PyObject *module;
    PyObject *chosen;

    arguments->op = average == Py_None ? plain_op(op) : 0;
    if (arguments->op)
        return 0;
    module = PyImport_ImportModule("rondel._reductions");
    if (!module)
        return -1;
    chosen = PyObject_CallMethod(module, "choose_op", "OO", average, op);
    Py_DECREF(module);
    if (!chosen)
        return -1;
    arguments->op = plain_op(chosen);
    Py_DECREF(chosen);
    return 0;
}

static int read_scale(PyObject *value, const char *what, double *scale)
{
    if (value == Py_None)
        return 0;
    *scale = PyFloat_AsDouble(value);
    return *scale == -1 && PyErr_Occurred()
               ? wrong_type(what, value, "a number")
               : 0;
}

static int read_norm(call_arguments *arguments, python_call *call)
{
    PyObject *pair = arguments->given[ARG_NORM];
    PyObject *address;

    if (pair == Py_None)
        return 0;
    if (!(address = PyTuple_GetItem(pair, 1)))
        return -1;
    call->norm = Py_NewRef(pair);
    arguments->options.norm = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? -1 : 0;
}

static int read_reduction(call_arguments *arguments, python_call *call)
{
    PyObject *const *given = arguments->given;
    rondel_options *options = &arguments->options;
    int64_t compression = RONDEL_COMPRESS_NONE;

    if (read_op(arguments) < 0 ||
        read_scale(given[ARG_PRESCALE], "prescale_factor",
                   &options->prescale) ||
        read_scale(given[ARG_POSTSCALE], "postscale_factor",
                   &options->postscale))
        return -1;
    if (given[ARG_COMPRESSION] != Py_None &&
        read_integer(given[ARG_COMPRESSION], "compression", &compression) < 0)
        return wrong_type("compression", given[ARG_COMPRESSION],
                          "a member of rondel.Compression");
    options->compression = (rondel_compression)compression;
    return read_norm(arguments, call);
}

static int copy_splits(python_call *call, PyObject *tuple)
{
    if (PyTuple_Size(tuple) != call->set_size) {
        PyErr_Format(PyExc_ValueError,
                     "splits has %zd entries, but there are %d ranks",
                     PyTuple_Size(tuple), call->set_size);
        return -1;
    }
    call->splits = PyMem_New(int64_t, 2 * (size_t)call->set_size);
    if (!call->splits) {
        PyErr_NoMemory();
        return -1;
    }
    for (int i = 0; i < call->set_size; i++)
        if (read_integer(PyTuple_GetItem(tuple, i), "an entry of splits",
                         &call->splits[i]) < 0)
            return -1;
    return 0;
}

static int read_splits(python_call *call, PyObject *splits)
{
    PyObject *tuple = PySequence_Tuple(splits);
    int status = tuple ? copy_splits(call, tuple) : -1;

    Py_XDECREF(tuple);
    return status;
}

int rondel__read_options(call_arguments *arguments, python_call *call)
{
    PyObject *splits = arguments->given[ARG_ROOT];

    if (call->traits & ROOTED &&
        read_member(arguments, call->kind, "root_rank") < 0)
        return -1;
    if (call->traits & AT_ROOT && arguments->root != arguments->set->rank)
        call->traits &= ~WRITES;
    if (call->traits & ALLOCATES) {
        arguments->options.allocator = rondel__allocate;
        arguments->options.allocator_arg = call;
    }
    if (call->traits & GIVES_RANK) {
        call->ranks =
            PyObject_GetAttrString(arguments->given[ARG_PROCESS_SET], "ranks");
        return call->ranks ? 0 : -1;
    }
    if (call->traits & SPLITS && splits != Py_None)
        return read_splits(call, splits);
    return call->traits & REDUCES ? read_reduction(arguments, call) : 0;
}

/* ---- While a worker of an elastic job catches up ---- */

static PyObject *refuse_calls(PyObject *Py_UNUSED(module), PyObject *refuses)
{
    rondel_process_refuse_calls(refuses == Py_True);
    return Py_NewRef(Py_None);
}

static PyObject *replace_root(PyObject *Py_UNUSED(module), PyObject *rank)
{
    return PyArg_Parse(rank, "i", &first_root) ? Py_NewRef(Py_None) : NULL;
}

int rondel__add_arguments(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"refuse_calls", refuse_calls, METH_O, NULL},
        {"replace_root", replace_root, METH_O, NULL},
        {0}};

    if (PyModule_AddIntConstant(module, "NORM_DIGITS", RONDEL_NORM_DIGITS) <
            0 ||
        PyModule_AddIntConstant(module, "NORM_COLUMNS", RONDEL_NORM_COLUMNS) <
            0)
        return -1;
    set_id_name = PyUnicode_InternFromString("process_set_id");
    return set_id_name ? PyModule_AddFunctions(module, functions) : -1;
}
