/*
 * The work that PyTorch's DistributedOptimizer does for each gradient. It
 * reaches tensors through their Python attributes, and needs the GIL. On
 * failure, functions set an exception and return -1 or NULL.
 */
#ifndef RONDEL_PYTHON_GRADIENTS_H
#define RONDEL_PYTHON_GRADIENTS_H

/* Python's header must come before the system's. */
#include "limited_api.h"

#include <stdbool.h>

/* ---- tensor.c ---- */

#define GRADIENT_NAMES(X)                                                      \
    X(_before_run)                                                             \
    X(_begin_run)                                                              \
    X(_cdata)                                                                  \
    X(_on_full)                                                                \
    X(_on_stream)                                                              \
    X(_pre_task)                                                               \
    X(_rondel_serial)                                                          \
    X(_task)                                                                   \
    X(_use_count)                                                              \
    X(_version)                                                                \
    X(arrived)                                                                 \
    X(copy_)                                                                   \
    X(data_ptr)                                                                \
    X(device)                                                                  \
    X(dtype)                                                                   \
    X(grad)                                                                    \
    X(is_complex)                                                              \
    X(is_cpu)                                                                  \
    X(is_neg)                                                                  \
    X(is_sparse)                                                               \
    X(layout)                                                                  \
    X(nbytes)                                                                  \
    X(requires_grad)                                                           \
    X(shape)                                                                   \
    X(slots)                                                                   \
    X(sparse_dim)                                                              \
    X(streams)                                                                 \
    X(stride)                                                                  \
    X(to_dense)                                                                \
    X(untyped_storage)                                                         \
    X(view)

/* The interned names of attributes. */
extern struct gradient_names {
#define GRADIENT_NAME_FIELD(name) PyObject *name;
    GRADIENT_NAMES(GRADIENT_NAME_FIELD)
} rondel__names;

/* PyTorch's functions, which _core.bind_torch() has been given. */
extern struct torch_functions {
    PyObject *current_task, *current_stream, *from_numpy, *empty_like;
    PyObject *count_storage_uses; /* None in old versions */
} rondel__torch;

#define GET(object, name) PyObject_GetAttr(object, rondel__names.name)
#define CALL(object, name, ...)                                                \
    PyObject_CallMethodObjArgs(object, rondel__names.name, __VA_ARGS__)

/* Each of these steals its first argument, and passes a NULL on as -1. */
int rondel__is_true(PyObject *value);
int rondel__equals(PyObject *value, PyObject *expected);
long long rondel__count_of(PyObject *value);

int rondel__read_address(PyObject *tensor, void **address);

/* Make a tensor count as another one in stamps. */
int rondel__renew_serial(PyObject *tensor);

/* A view of a larger buffer must be written in place, as its owner may read
 * that. The gradient may be None. */
int rondel__is_view_of_more(PyObject *gradient);

/* ---- lease.c ---- */

/*
 * A lease lends host memory to a tensor with a storage of its own, and tells
 * when nobody uses the memory any more. It keeps that tensor for the next time,
 * since making one takes longer than reducing a small gradient.
 */
typedef struct memory_lease {
    /* A NumPy array on the memory, or NULL if there is no lease. Each storage
     * that was made from the array has a reference to it. */
    PyObject *array;
    void *address;
    PyObject *dtype;
    PyObject *strides;
    PyObject *bytes;
    PyObject *tensor; /* may be NULL, and then so are the next two */
    PyObject *storage;
    PyObject *storage_id;
    /* These are the storage's counts while only the lease has it. */
    Py_ssize_t storage_references;
    long long storage_uses;
} memory_lease;

/* `view` is a tensor like the array, but for a dtype that NumPy lacks. */
int rondel__lease_init(memory_lease *lease, PyObject *array, PyObject *view);
void rondel__lease_destroy(memory_lease *lease);

/* Return 1 if nobody else has the memory, so that it may be written. */
int rondel__lease_reclaim(memory_lease *lease);

/* Make memory that has been reclaimed the parameter's gradient. */
int rondel__lease_lend(memory_lease *lease, PyObject *parameter);

/* Whether this is the tensor that was lent, and it may be reduced in place. */
int rondel__lease_backs(const memory_lease *lease, PyObject *gradient);

/* ---- slot.c ---- */

/* From this size on, PyTorch copies with several threads. */
#define LARGE_GRADIENT_BYTES (128 << 10)

enum { LAYOUT, DTYPE, DEVICE, SHAPE, FORM_FIELDS };

/* A slot is one gradient's part of a bucket. */
typedef struct gradient_slot {
    PyObject base;
    Py_ssize_t index;
    PyObject *missing; /* the set of its bucket's indices that have to arrive */
    PyObject *gpu;     /* an int, or None */

    /* These are zero for a gradient that has a call of its own. */
    PyObject *view; /* only the optimizer sees this tensor */
    PyObject *form[FORM_FIELDS];
    PyObject *parameter_strides;
    memory_lease lease;
    long long plain_bytes; /* its size, if it is filled without PyTorch */
    bool adopts;      /* it lends its memory as soon as the gradient arrives */
    bool is_tiny;     /* it adopts, but only at the end of the pass */
    bool is_resident; /* at the last scan, the lease backed the gradient */

    PyObject *sent; /* the gradient or None, if the bucket was sent early */
    long long sent_version;
} gradient_slot;

gradient_slot *rondel__as_slot(PyObject *object);

/* Look an index up in a dict of slots. NULL without an exception is none. */
gradient_slot *rondel__find_slot(PyObject *slots, PyObject *index);

/* Whether a tensor has the layout, dtype, device and shape of the view. */
int rondel__slot_has_form(const gradient_slot *slot, PyObject *tensor);

/* The same, for a gradient, which must not be of a subclass either. */
int rondel__slot_fits(const gradient_slot *slot, PyObject *gradient);

/* Whether the parameter's memory format is still that of the slot's making. */
int rondel__slot_has_strides(const gradient_slot *slot, PyObject *parameter);

int rondel__slot_note_sent(gradient_slot *slot, PyObject *gradient);

/* Each adds its file's functions and types. */
int rondel__add_gradient_buckets(PyObject *module);
int rondel__add_gradient_hooks(PyObject *module);
int rondel__add_gradient_scan(PyObject *module);
int rondel__add_gradient_slots(PyObject *module);
int rondel__add_gradient_tensors(PyObject *module);

#endif
