/* Declares what the files of rondel._core share. All of it needs the GIL. */
#ifndef RONDEL_PYTHON_EXTENSION_H
#define RONDEL_PYTHON_EXTENSION_H

/* Python's header must come before the system's. */
#include "gradients/limited_api.h"

#include "bindings/common/process.h"

/* A wait checks for signals this often. */
#define SLICE_NS UINT64_C(100000000)

/* Raise the exception that goes with a status. Returns NULL. */
PyObject *rondel__raise(rondel_status status, const char *message);

/* Return None, or raise the error of the engine's call that has just failed. */
PyObject *rondel__none_or_raise(rondel_status status);

/* Call rondel_set_acquire(), and raise if it fails. */
const rondel_set *rondel__acquire(int id);

PyObject *rondel__tuple_of(const int64_t *numbers, int count);

/* Copy a tuple of ints to an array, to be freed with PyMem_Free(). */
int *rondel__ranks_of(PyObject *tuple, int *count);

/* Whether this thread holds a set, further up its stack. It can, when a signal
 * handler or a finalizer runs inside an adapter. */
bool rondel__inside_call(void);

/* Free the dropped calls that have completed since. */
void rondel__free_orphans(void);

/* Have the engine stopped if the process exits with a status other than 0. */
void rondel__watch_exit(void);

/* Each adds its file's functions and types, and returns -1 on failure. */
int rondel__add_arguments(PyObject *module);
int rondel__add_basics(PyObject *module);
int rondel__add_blocks(PyObject *module);
int rondel__add_calls(PyObject *module);
int rondel__add_dlpack(PyObject *module);
int rondel__add_engine(PyObject *module);
int rondel__add_exits(PyObject *module);
int rondel__add_handles(PyObject *module);
int rondel__add_plans(PyObject *module);
int rondel__add_reconcile(PyObject *module);
int rondel__add_start(PyObject *module);
int rondel__add_tensors(PyObject *module);
int rondel__add_windows(PyObject *module);

#endif
