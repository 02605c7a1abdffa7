# shellcheck shell=bash
# The layout check of ./dev lint refuses includes and calls that go the wrong
# way, cycles, MPI outside its folder, and folders with too many files.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

cd "$scratch"
mkdir -p core/{util,mpi} ops/{cpu,shm} bindings/{common,xla} bench test other
touch core/rondel.h core/util/log.h ops/batch.h bindings/xla/xla.h bench/job.h \
    test/suite.h

check_layout() {
    exits "$1" python3 "$top_srcdir/scripts/check_layout.py" "${@:2}"
}

# includes STATUS FILE HEADER
includes() {
    printf '#include <stdio.h>\n#include %s\n' "$3" >"$2"
    check_layout "$1" "$2"
}

# defines OBJECT FUNCTION [CALLEE]: compile one function that may call another.
defines() {
    echo "${3:+void $3(void);} void $2(void) { ${3:+$3();} }" |
        ${CC:-cc} -x c -c - -o "$1"
}

includes 0 ops/cpu/a.c '"core/util/log.h"'
includes 0 ops/shm/a.c '"ops/batch.h"'
includes 0 bench/a.c '<rondel.h>'
includes 0 bench/a.c '"job.h"'

includes 1 core/util/a.c '"ops/batch.h"'
says_once "$err" "core/util/a.c:2: core/util/ may not include ops/batch.h"
includes 1 core/util/a.c '"../../ops/batch.h"'
says_once "$err" "core/util/ may not include ops/batch.h"
includes 1 ops/cpu/a.c '"test/suite.h"'
says_once "$err" "ops/cpu/ may not include test/suite.h"
includes 1 bench/a.c '<util/log.h>'
says_once "$err" "bench/ may not include core/util/log.h"
includes 1 bindings/common/a.c '"bindings/xla/xla.h"'
says_once "$err" "bindings/common/ may not include bindings/xla/xla.h"
includes 1 bindings/xla/a.c '"core/util/log.h"'
says_once "$err" "bindings/xla/ may not include core/util/log.h"
includes 1 other/a.c '<rondel.h>'
says_once "$err" "other/ is not in the layout table"

echo '#include "b.h"' >ops/a.h
echo '#include "a.h"' >ops/b.h
check_layout 1 ops/a.h ops/b.h
says_once "$err" "a cycle of includes"

defines core/util/log.o log_line
defines core/mpi/comm.o comm_send MPI_Isend
defines ops/shm/a.o first second
defines ops/shm/b.o second log_line
objects=(core/util/log.o core/mpi/comm.o ops/shm/a.o ops/shm/b.o)
check_layout 0 --build . "${objects[@]}"

defines ops/shm/b.o second first
check_layout 1 --build . "${objects[@]}"
says_once "$err" "a cycle of calls: ops/shm/"
defines ops/shm/b.o second MPI_Barrier
check_layout 1 --build . "${objects[@]}"
says_once "$err" "ops/shm/b.o: only core/mpi/ may call MPI_Barrier"
defines ops/shm/b.o second
defines core/util/log.o log_line second
check_layout 1 --build . "${objects[@]}"
says_once "$err" "core/util/ may not use second of ops/shm/b.o"

touch core/mpi/file{1..20}.c
check_layout 0 core/mpi/file1.c
touch core/mpi/file21.h
check_layout 1 core/mpi/file1.c
says_once "$err" "core/mpi/ has 21 source files"
