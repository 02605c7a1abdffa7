# shellcheck shell=bash
# What the benchmarks of the frameworks share. Their argument is the rounds.

source scripts/setup.sh
source scripts/build.sh
source scripts/python.sh

rounds=${1:-5}
[[ $rounds =~ ^[1-9][0-9]*$ ]] || die "the number of rounds is \"$rounds\""

build_wheel || die "cannot build the wheel: see build/python/wheel.out"
need_horovod

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# on_two_ranks MPIRUN COMMAND...: unbound, as horovodrun and torchrun leave them.
on_two_ranks() {
    timeout 600 "$1" -n 2 --bind-to none "${@:2}" </dev/null \
        2>build/python/bench.err ||
        die "${*:2} failed: see build/python/bench.err"
}
