/* Describes a call's tensors and makes its outputs, through its adapter. */
#include "call.h"

#include <string.h>

enum { OWNER, ADDRESS, DTYPE, SHAPE, STREAM };

/* These are the interned names of the adapter's methods. */
static PyObject *describe_name;
static PyObject *empty_name;

/* ---- Views ---- */

static int make_shape(tensor_view *view, Py_ssize_t ndim)
{
    if (ndim > RONDEL_MAX_DIMS) {
        PyErr_Format(PyExc_ValueError,
                     "the tensor has %zd dimensions, but the limit is %d", ndim,
                     RONDEL_MAX_DIMS);
        return -1;
    }
    view->ndim = (int)ndim;
    view->shape = PyMem_New(int64_t, (size_t)ndim + 1);
    if (view->shape)
        return 0;
    PyErr_NoMemory();
    return -1;
}

static int read_shape(tensor_view *view, PyObject *shape)
{
    Py_ssize_t ndim = PyTuple_Size(shape);

    if (ndim < 0 || make_shape(view, ndim) < 0)
        return -1;
    for (Py_ssize_t i = 0; i < ndim; i++) {
        view->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
        if (view->shape[i] == -1 && PyErr_Occurred())
            return -1;
    }
    return 0;
}

/* Asking for no format lets through dtypes that have none, such as bfloat16. */
static int read_buffer(tensor_view *view, bool with_shape)
{
    Py_buffer buffer;
    int status = 0;

    if (PyObject_GetBuffer(view->owner, &buffer, PyBUF_ND) < 0)
        return -1;
    view->address = buffer.buf;
    if (with_shape)
        status = make_shape(view, buffer.ndim);
    for (int i = 0; status == 0 && i < view->ndim; i++)
        view->shape[i] = buffer.shape[i];
    PyBuffer_Release(&buffer);
    return status;
}

static int read_pointer(PyObject *number, void **pointer)
{
    *pointer = PyLong_AsVoidPtr(number);
    return !*pointer && PyErr_Occurred() ? -1 : 0;
}

/* Read the owner and the address, and the shape if one is wanted. */
static int read_memory(tensor_view *view, PyObject *tuple, bool with_shape)
{
    PyObject *address = PyTuple_GetItem(tuple, ADDRESS);

    if (!address)
        return -1;
    view->owner = Py_NewRef(PyTuple_GetItem(tuple, OWNER));
    if (address == Py_None)
        return read_buffer(view, with_shape);
    if (read_pointer(address, &view->address) < 0)
        return -1;
    return with_shape ? read_shape(view, PyTuple_GetItem(tuple, SHAPE)) : 0;
}

static size_t row_bytes(const tensor_view *view)
{
    size_t bytes = view->element_bytes;

    for (int i = 1; i < view->ndim; i++)
        bytes *= (size_t)view->shape[i];
    return bytes;
}

static int read_description(tensor_view *view, PyObject *description)
{
    PyObject *stream = PyTuple_GetItem(description, STREAM);
    long dtype;

    if (!stream || read_memory(view, description, true) < 0)
        return -1;
    dtype = PyLong_AsLong(PyTuple_GetItem(description, DTYPE));
    if (dtype == -1 && PyErr_Occurred())
        return -1;
    view->dtype = dtype > 0 ? (rondel_dtype)dtype : RONDEL_OPAQUE;
    view->element_bytes =
        dtype > 0 ? rondel_dtype_bytes(view->dtype) : -(size_t)dtype;
    view->bytes = row_bytes(view) * (view->ndim ? (size_t)view->shape[0] : 1);
    view->memory = stream == Py_None ? RONDEL_HOST : RONDEL_CUDA;
    return stream == Py_None ? 0 : read_pointer(stream, &view->stream);
}

static int describe(const python_call *call, PyObject *tensor, bool writes,
                    tensor_view *view)
{
    PyObject *description =
        PyObject_CallMethodObjArgs(call->adapter, describe_name, tensor,
                                   writes ? Py_True : Py_False, NULL);
    int status = description ? read_description(view, description) : -1;

    Py_XDECREF(description);
    return status;
}

/* Return the view's shape with another number of rows. A scalar is one row. */
static PyObject *shape_with_rows(const tensor_view *view, int64_t rows)
{
    int64_t shape[RONDEL_MAX_DIMS] = {rows};

    for (int i = 1; i < view->ndim; i++)
        shape[i] = view->shape[i];
    return rondel__tuple_of(shape, view->ndim > 0 ? view->ndim : 1);
}

/* ---- Before the call ---- */

static int refuse(const char *message)
{
    PyErr_SetString(PyExc_ValueError, message);
    return -1;
}

static int refuse_dtype(const tensor_view *view)
{
    char names[256] = "";
    PyObject *dtype = PyObject_GetAttrString(view->owner, "dtype");

    for (rondel_dtype known = 1; rondel_dtype_name(known); known++) {
        size_t used = strlen(names);

        if (known != RONDEL_OPAQUE)
            PyOS_snprintf(names + used, sizeof names - used, "%s%s",
                          used ? ", " : "", rondel_dtype_name(known));
    }
    if (dtype)
        PyErr_Format(PyExc_ValueError,
                     "the dtype %S can be moved, but not reduced; these can "
                     "be: %s",
                     dtype, names);
    Py_XDECREF(dtype);
    return -1;
}

static bool gathers(const python_call *call)
{
    return call->kind == CALL_ALLGATHER || call->kind == CALL_GATHER;
}

/* Count the rows of the output, given that all ranks pass as many. */
static int64_t output_rows(const python_call *call, const tensor_view *input,
                           const rondel_set *set)
{
    int64_t rows = input->ndim ? input->shape[0] : 1;

    if (call->traits & SHARES)
        return rondel_share(set->group, set->rank, rows);
    return gathers(call) ? rows * set->size : rows;
}

static int make_output(const python_call *call, const tensor_view *input,
                       int64_t rows, tensor_view *output)
{
    PyObject *shape = call->traits & SHARES || gathers(call)
                          ? shape_with_rows(input, rows)
                          : Py_NewRef(Py_None);
    PyObject *made = shape
                         ? PyObject_CallMethodObjArgs(call->adapter, empty_name,
                                                      input->owner, shape, NULL)
                         : NULL;
    int status = made ? read_memory(output, made, false) : -1;

    Py_XDECREF(made);
    Py_XDECREF(shape);
    return status;
}

/* Make the output that equal rows would give, since that is the usual outcome
 * and needs no copy. The true one may be far smaller, so this may fail. */
static int make_spare(const python_call *call, call_operand *operand,
                      int64_t rows)
{
    if (make_output(call, &operand->input, rows, &operand->spare) == 0)
        operand->spare.bytes = (size_t)rows * row_bytes(&operand->input);
    else if (PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return PyErr_Occurred() ? -1 : 0;
}

static int describe_output(const python_call *call, call_operand *operand)
{
    const tensor_view *input = &operand->input;
    tensor_view *output = &operand->output;

    if (operand->out == operand->tensor) {
        *output = (tensor_view){.owner = Py_NewRef(input->owner),
                                .address = input->address,
                                .bytes = input->bytes};
        return 0;
    }
    if (describe(call, operand->out, true, output) < 0)
        return -1;
    if (output->dtype != input->dtype ||
        output->element_bytes != input->element_bytes)
        return refuse("out must have the dtype of the input");
    if (output->memory != input->memory)
        return refuse("out must be on the device of the input");
    return 0;
}

static int fill_output(const python_call *call, call_operand *operand,
                       const rondel_set *set)
{
    const tensor_view *input = &operand->input;
    int64_t rows = output_rows(call, input, set);
    size_t bytes = (size_t)rows * row_bytes(input);

    if (operand->out && describe_output(call, operand) < 0)
        return -1;
    if (call->traits & ALLOCATES)
        return operand->out || input->memory == RONDEL_HOST
                   ? 0
                   : make_spare(call, operand, rows);
    if (!operand->out)
        return make_output(call, input, rows, &operand->output);
    operand->block_bytes = bytes;
    return operand->output.bytes == bytes ? 0
                                          : rondel__operand_wrong_size(operand);
}

int rondel__operand_wrong_size(const call_operand *operand)
{
    PyErr_Format(PyExc_ValueError, "out has %zu bytes, but the result has %zu",
                 operand->output.bytes, operand->block_bytes);
    return -1;
}

int rondel__operand_fill(const python_call *call, call_operand *operand,
                         const rondel_set *set)
{
    bool writes = call->traits & WRITES;
    tensor_view *input = &operand->input;

    if (describe(call, operand->tensor,
                 writes && operand->out == operand->tensor, input) < 0)
        return -1;
    if (call->traits & REDUCES && input->dtype == RONDEL_OPAQUE)
        return refuse_dtype(input);
    if (call->traits & SHARES && input->ndim == 0)
        return refuse("a scalar has no rows to share out");
    if (input->memory != call->operands[0].input.memory ||
        input->stream != call->operands[0].input.stream)
        return refuse("the tensors of a list must be on one device");
    return writes ? fill_output(call, operand, set) : 0;
}

/* The engine updates a residual where it lies, so a copy will not do. */
static int add_residual(const python_call *call, call_operand *operand,
                        PyObject *given, rondel_tensor *tensor)
{
    tensor_view *residual = &operand->residual;

    if (given == Py_None)
        return 0;
    if (describe(call, given, true, residual) < 0)
        return -1;
    if (residual->owner != given || residual->dtype != RONDEL_FLOAT32 ||
        residual->memory != operand->input.memory)
        return refuse("a residual must be contiguous float32, on the device of "
                      "its tensor");
    if (operand->input.dtype == RONDEL_FLOAT32 &&
        residual->bytes != operand->input.bytes)
        return refuse("a residual must have as many elements as its tensor");
    tensor->residual = residual->address;
    return 0;
}

int rondel__operands_add_residuals(python_call *call, PyObject *given,
                                   rondel_tensor *list)
{
    PyObject *all =
        call->grouped ? PySequence_Tuple(given) : PyTuple_Pack(1, given);
    int status = all ? 0 : -1;

    if (all && (size_t)PyTuple_Size(all) != call->count)
        status = refuse("residual must have one entry for each tensor");
    for (size_t i = 0; status == 0 && i < call->count; i++)
        status = add_residual(call, &call->operands[i],
                              PyTuple_GetItem(all, (Py_ssize_t)i), &list[i]);
    Py_XDECREF(all);
    return status;
}

/* ---- After it ---- */

static int wrap_block(const python_call *call, call_operand *operand)
{
    PyObject *shape = shape_with_rows(&operand->input, operand->rows);
    PyObject *block = shape ? rondel__block_of(operand) : NULL;

    if (block)
        operand->output.owner = PyObject_CallMethod(
            call->adapter, "wrap", "OOO", block, operand->input.owner, shape);
    Py_XDECREF(block);
    Py_XDECREF(shape);
    return operand->output.owner ? 0 : -1;
}

static int copy_device_block(python_call *call, call_operand *operand)
{
    PyObject *shape = shape_with_rows(&operand->input, operand->rows);
    void *address = operand->block ? operand->block : operand->spare.address;

    if (!shape)
        return -1;
    operand->output.owner = PyObject_CallMethod(
        call->adapter, "copy_from", "NON", PyLong_FromVoidPtr(address),
        operand->input.owner, shape);
    if (!operand->output.owner)
        return -1;
    call->has_copied = true;
    rondel__block_free(call, operand);
    return 0;
}

/* Make the output whose size the engine has told the allocator. */
static int make_late_output(python_call *call, call_operand *operand)
{
    if (!call->streams)
        return wrap_block(call, operand);
    if (operand->block_bytes == 0 ||
        operand->block_bytes != operand->spare.bytes)
        return copy_device_block(call, operand);
    operand->output.owner = Py_NewRef(operand->spare.owner);
    return 0;
}

static PyObject *copy_back(python_call *call, const call_operand *operand)
{
    PyObject *none = PyObject_CallMethod(call->adapter, "assign", "OO",
                                         operand->out, operand->output.owner);

    if (!none)
        return NULL;
    Py_DECREF(none);
    call->has_copied = true;
    return Py_NewRef(operand->out);
}

static PyObject *restore(python_call *call, const call_operand *operand)
{
    PyObject *result = PyObject_CallMethod(
        call->adapter, "restore", "OO", operand->output.owner, operand->tensor);

    call->has_copied |= result != operand->output.owner;
    return result;
}

PyObject *rondel__operand_result(python_call *call, call_operand *operand)
{
    if (!(call->traits & WRITES))
        return Py_NewRef(Py_None);
    if (!operand->output.owner && make_late_output(call, operand) < 0)
        return NULL;
    if (operand->out && operand->out != operand->output.owner)
        return copy_back(call, operand);
    if (!operand->out && operand->tensor != operand->input.owner)
        return restore(call, operand);
    return Py_NewRef(operand->output.owner);
}

static void clear_view(tensor_view *view)
{
    Py_XDECREF(view->owner);
    if (view->shape)
        PyMem_Free(view->shape);
}

void rondel__operand_clear(const python_call *call, call_operand *operand)
{
    clear_view(&operand->input);
    clear_view(&operand->output);
    clear_view(&operand->residual);
    clear_view(&operand->spare);
    Py_XDECREF(operand->tensor);
    Py_XDECREF(operand->out);
    rondel__block_free(call, operand);
    *operand = (call_operand){0};
}

int rondel__add_tensors(PyObject *module)
{
    PyObject *dtypes = PyDict_New();
    int status = PyModule_AddObjectRef(module, "DTYPES", dtypes);

    for (rondel_dtype known = 1; !status && rondel_dtype_name(known); known++) {
        PyObject *code = PyLong_FromLong(known); /* Small ints cannot fail. */

        if (known != RONDEL_OPAQUE)
            status =
                PyDict_SetItemString(dtypes, rondel_dtype_name(known), code);
        Py_DECREF(code);
    }
    Py_XDECREF(dtypes);
    describe_name = PyUnicode_InternFromString("describe");
    empty_name = PyUnicode_InternFromString("empty");
    return describe_name && empty_name ? status : -1;
}
