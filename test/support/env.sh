# shellcheck shell=bash
# What every test script starts with. `make check` sets the variables below.
set -euo pipefail
: "${MPIRUN:?}" "${top_srcdir:?}" "${top_builddir:?}"

# The developer's own settings must not change what the tests see.
unset "${!RONDEL_@}"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
# Stay on this host, and skip the slow search for fabrics.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=^openib,ofi,uct,usnic,tcp
export OMPI_MCA_oob_tcp_if_include=lo

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

skip() {
    echo "SKIPPED: $*"
    exit 77
}

# launch RANKS PROGRAM [ARGUMENT...]: a job that fails if it outstays its time.
launch() {
    local ranks=$1
    shift
    timeout --kill-after=10 "${JOB_SECONDS:-600}" "$MPIRUN" -n "$ranks" "$@" \
        </dev/null
}
