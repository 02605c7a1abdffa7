/* A binomial tree over `size` members, numbered from 0, with any root. */
#ifndef RONDEL_OPS_MPI_BINOMIAL_H
#define RONDEL_OPS_MPI_BINOMIAL_H

#include <stdint.h>

#define RONDEL_BINOMIAL_CHILDREN 31

typedef struct rondel_binomial {
    int parent; /* -1 at the root */
    int child_count;
    int children[RONDEL_BINOMIAL_CHILDREN]; /* largest subtree first */
} rondel_binomial;

/* Counted from the root, a member's children add a bit below its lowest one. */
static inline rondel_binomial rondel__binomial(int member, int root, int size)
{
    int64_t index = member < root ? member - root + size : member - root;
    rondel_binomial tree = {
        .parent = index ? (int)(((index & (index - 1)) + root) % size) : -1};

    for (int64_t step = index ? (index & -index) / 2 : 1 << 30; step; step /= 2)
        if (index + step < size)
            tree.children[tree.child_count++] =
                (int)((index + step + root) % size);
    return tree;
}

#endif
