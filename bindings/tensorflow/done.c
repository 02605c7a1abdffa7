#include "done.h"

#include "api.h"

enum { DESTROY_FUNCTOR = 3 };

/* This is written once, before any op is registered. */
static bool is_on_heap;

static void do_nothing(const void *storage)
{
    (void)storage;
}

static bool notice_deletion(void *to, const void *from, int operation)
{
    (void)to;
    (void)from;
    is_on_heap |= operation == DESTROY_FUNCTOR;
    return false;
}

void rondel__tf_done_probe(void)
{
    void *(*operator_new)(size_t);
    void (*operator_delete)(void *);
    cxx_function *probe;

    *(void **)&operator_new = rondel__tf_symbol(LIBSTDCXX_OPERATOR_NEW);
    *(void **)&operator_delete = rondel__tf_symbol(LIBSTDCXX_OPERATOR_DELETE);
    probe = operator_new(sizeof *probe);
    *probe = (cxx_function){.manage = notice_deletion, .invoke = do_nothing};
    tf.RunAsyncOpKernelDoneCallback(probe);
    if (!is_on_heap)
        operator_delete(probe);
}

tf_done rondel__tf_done_keep(void *done)
{
    cxx_function *on_stack = done;
    tf_done kept = {.on_heap = done};

    if (!is_on_heap) {
        kept = (tf_done){.moved = *on_stack};
        *on_stack = (cxx_function){0};
    }
    return kept;
}

void rondel__tf_done_run(tf_done *done)
{
    cxx_function *moved = &done->moved;

    tf.RunAsyncOpKernelDoneCallback(is_on_heap ? done->on_heap : moved);
    if (moved->manage)
        moved->manage(moved->storage, moved->storage, DESTROY_FUNCTOR);
}
