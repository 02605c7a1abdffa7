/* The text of --help. */
#ifndef BENCH_HELP_H
#define BENCH_HELP_H

void help_print(void);

#endif
