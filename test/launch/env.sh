# shellcheck shell=bash source=test/programs/common.sh
# For tests that run inside the namespaces of two-hosts.sh, on h1.

# enter_namespaces [ARGUMENT...]: run the calling script again by two-hosts.sh,
# with these arguments before it. There this returns, and here it exits.
enter_namespaces() {
    [[ ${TWO_HOSTS_STAGE:-} != built ]] || return 0
    command -v ip >/dev/null || skip "two hosts need iproute2"
    "$two_hosts" true 2>"$scratch/why" ||
        skip "cannot make network namespaces: $(head -n 1 "$scratch/why")"
    timeout --signal=KILL 900 "$two_hosts" "$@" bash "$0" </dev/null
    exit
}

source "${top_srcdir:?}/test/programs/common.sh"
two_hosts=$top_srcdir/test/hosts/two-hosts.sh
PATH=$PATH:/usr/sbin:/sbin
export HOME=$scratch RONDEL_START_SECONDS=$JOB_SECONDS
unset OMPI_MCA_btl OMPI_MCA_oob_tcp_if_include
