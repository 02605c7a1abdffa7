# shellcheck shell=bash
# The calls of rondel.h, over shared memory and over MPI.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

# run PROGRAM RANKS [VARIABLE=VALUE...]
run() {
    echo "== $*"
    launch "$2" env "${@:3}" "$top_builddir/test/api/$1"
}

# A sanitizer gets each program once, unless the run is slow.
if [[ -n ${SANITIZER:-} && ${TEST_SLOW:-} != 1 ]]; then
    run mismatch 3 RONDEL_SHM=0
    run arguments 2
    run requests 3 RONDEL_SHM=1
    run engines 2
    expect_broken_engines
    run shutdown 3 RONDEL_SHM=1
    exit 0
fi

for program in mismatch arguments requests engines; do
    run $program 3 RONDEL_SHM=1
    run $program 3 RONDEL_SHM=0
    run $program 2
done
run arguments 1
run engines 1
# Calls are forgotten all the time, and announced again.
run mismatch 3 RONDEL_REGISTRY_SLOTS=2
run arguments 3 RONDEL_REGISTRY_SLOTS=2
run requests 3 RONDEL_PORTABLE=1

expect_broken_engines
run shutdown 3 RONDEL_SHM=1
run shutdown 3 RONDEL_SHM=0
