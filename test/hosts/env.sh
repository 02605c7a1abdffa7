# shellcheck shell=bash source=test/support/env.sh
# For tests on two hosts in network namespaces.
source "${top_srcdir:?}/test/support/env.sh"

two_hosts=$top_srcdir/test/hosts/two-hosts.sh
PATH=$PATH:/usr/sbin:/sbin

[[ $("$MPIRUN" --version 2>&1) == *"Open"* ]] ||
    skip "two hosts are launched with Open MPI's options"
command -v ip >/dev/null || skip "two hosts need iproute2"
"$two_hosts" --bridge true 2>"$scratch/why" ||
    skip "cannot make network namespaces: $(head -n 1 "$scratch/why")"

# The other tests keep off the network; these use MPI as users have it.
unset OMPI_MCA_btl OMPI_MCA_oob_tcp_if_include

# across [OPTION...] -- ARGUMENT...: the options of two-hosts.sh, then mpirun's.
across() {
    local options=() forward=() name

    while [[ $1 != -- ]]; do
        options+=("$1")
        shift
    done
    for name in "${!RONDEL_@}" "${!TEST_@}"; do
        forward+=(-x "$name")
    done
    timeout --signal=KILL "${JOB_SECONDS:-600}" "$two_hosts" "${options[@]}" \
        "$MPIRUN" "${forward[@]}" "${@:2}" </dev/null
}
