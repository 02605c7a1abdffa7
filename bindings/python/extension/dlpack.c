/* Reads a DLPack capsule, since NumPy's own reader has no bfloat16. The structs
 * are DLPack's binary interface, up to its version 1. */
#include "extension.h"

typedef struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t type_code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL if dense */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *context;
    void *deleter;
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_READ_ONLY = 1, DL_COPIED = 2 };

static PyObject *fields_of(const dl_tensor *tensor, bool writable)
{
    PyObject *shape = rondel__tuple_of(tensor->shape, tensor->ndim);
    PyObject *strides =
        shape ? rondel__tuple_of(tensor->strides,
                                 tensor->strides ? tensor->ndim : 0)
              : NULL;

    return Py_BuildValue(
        "KNN(iii)iO",
        (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
        shape, strides, tensor->type_code, tensor->bits, tensor->lanes,
        tensor->device_type, writable ? Py_True : Py_False);
}

/* The capsule is not consumed, so the memory lasts for as long as it does. */
static PyObject *read_dlpack(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const dl_versioned *managed;

    if (PyCapsule_IsValid(capsule, "dltensor"))
        return fields_of(PyCapsule_GetPointer(capsule, "dltensor"), true);
    managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!managed)
        return NULL;
    if (managed->major != 1)
        return PyErr_Format(PyExc_ValueError,
                            "the tensor has DLPack %u, but Rondel reads 1",
                            managed->major);
    return fields_of(&managed->tensor,
                     !(managed->flags & (DL_READ_ONLY | DL_COPIED)));
}

int rondel__add_dlpack(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"read_dlpack", read_dlpack, METH_O, NULL}, {0}};

    return PyModule_AddFunctions(module, functions);
}
