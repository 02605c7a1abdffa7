/*
 * Blocks are memory that Python sees as a buffer: that of shared tensors, and
 * of outputs whose size is known only after negotiation. The engine's thread
 * may ask for those, and must never wait for the GIL, so they are plain memory
 * that a Python object takes over afterwards, or on a device, is copied from.
 */
#include "call.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT_BYTES = 64 }; /* as PyTorch's own */

typedef struct block {
    PyObject base;
    void *memory;
    size_t bytes;
    void (*free)(void *memory);
} block;

static PyTypeObject *block_type;

static rondel_status allocate_on_device(const python_call *call,
                                        call_operand *operand, void **memory)
{
    rondel_status status = RONDEL_OK;

    if (operand->block_bytes > operand->spare.bytes)
        status = rondel_scratch_alloc(call->gpu, operand->block_bytes,
                                      &operand->block);
    *memory = operand->block ? operand->block : operand->spare.address;
    return status;
}

rondel_status rondel__allocate(const rondel_output *output, void **memory,
                               void *arg)
{
    python_call *call = arg;
    call_operand *operand = &call->operands[output->index];

    operand->rows = output->shape[0];
    operand->block_bytes = output->bytes;
    if (call->splits)
        memcpy(call->splits + call->set_size, output->splits,
               (size_t)call->set_size * sizeof *call->splits);
    if (operand->out) {
        operand->wrong_size = operand->output.bytes != output->bytes;
        *memory = operand->output.address;
        return operand->wrong_size ? RONDEL_ERR_INVALID : RONDEL_OK;
    }
    if (call->streams)
        return allocate_on_device(call, operand, memory);
    if (posix_memalign(memory, ALIGNMENT_BYTES, output->bytes + 1) != 0)
        return RONDEL_ERR_NOMEM;
    operand->block = *memory;
    return RONDEL_OK;
}

PyObject *rondel__block_of(call_operand *operand)
{
    block *self;

    if (operand->block_object)
        return Py_NewRef(operand->block_object);
    self = PyObject_New(block, block_type);
    if (!self)
        return NULL;
    self->memory = operand->block;
    self->bytes = operand->block_bytes;
    self->free = free;
    operand->block_object = &self->base;
    return Py_NewRef(operand->block_object);
}

void rondel__block_free(const python_call *call, call_operand *operand)
{
    if (operand->block_object)
        Py_CLEAR(operand->block_object);
    else if (!call->streams)
        free(operand->block);
    else if (!rondel_process_forked())
        rondel_scratch_free(call->gpu, operand->block, call->waiter);
    operand->block = NULL;
}

/* A forked child, such as a data loader's worker, has no engine to ask. */
static bool fill_unshared(block *self)
{
    self->free = free;
    if (posix_memalign(&self->memory, ALIGNMENT_BYTES, self->bytes + 1) == 0)
        return true;
    PyErr_NoMemory();
    return false;
}

static bool fill_shared(block *self)
{
    const rondel_set *set = rondel__acquire(RONDEL_GLOBAL_SET);
    PyThreadState *thread;
    rondel_status status;

    self->free = rondel_free;
    if (!set)
        return false;
    thread = PyEval_SaveThread();
    status = rondel_alloc(set->engine, self->bytes, &self->memory);
    rondel_set_release(set);
    PyEval_RestoreThread(thread);
    if (status != RONDEL_OK)
        rondel__raise(status, rondel_last_error());
    return status == RONDEL_OK;
}

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *size)
{
    size_t bytes = PyLong_AsSize_t(size);
    block *self = PyErr_Occurred() ? NULL : PyObject_New(block, block_type);

    if (!self)
        return NULL;
    self->memory = NULL;
    self->bytes = bytes;
    if (rondel_process_forked() ? fill_unshared(self) : fill_shared(self))
        return &self->base;
    Py_DECREF(&self->base);
    return NULL;
}

static int get_buffer(PyObject *object, Py_buffer *buffer, int flags)
{
    block *self = (block *)object;

    return PyBuffer_FillInfo(buffer, object, self->memory,
                             (Py_ssize_t)self->bytes, false, flags);
}

static void destroy(PyObject *object)
{
    block *self = (block *)object;

    self->free(self->memory);
    PyObject_Free(object);
    Py_DECREF(block_type);
}

int rondel__add_blocks(PyObject *module)
{
    static PyMethodDef functions[] = {{"allocate", allocate, METH_O, NULL},
                                      {0}};
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, get_buffer}, {Py_tp_dealloc, destroy}, {0}};
    static PyType_Spec spec = {"rondel._core.Block", sizeof(block),
                               .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
                               .slots = slots};

    block_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return block_type ? PyModule_AddFunctions(module, functions) : -1;
}
