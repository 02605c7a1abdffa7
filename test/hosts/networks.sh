# shellcheck shell=bash source=test/hosts/env.sh
# Rondel picks a network that works, or the one that the user names.
source "${top_srcdir:?}/test/hosts/env.sh"

export HOME=$scratch
mkdir "$HOME/.openmpi"

# average [OPTION...]: run the example, in which Rondel starts MPI, on the
# network that these options of two-hosts.sh make.
average() {
    across "$@" -- -H h1:2,h2:1 -n 3 "$top_builddir/examples/allreduce" \
        >"$scratch/output" 2>&1
}

# works LABEL [OPTION...]
works() {
    echo "$1"
    if ! average "${@:2}" ||
        [[ $(grep -c ': 1 10 100$' "$scratch/output") != 3 ]]; then
        fail "$1: $(cat "$scratch/output")"
    fi
}

works "a docker0 bridge" --bridge
works "IPv6 only" --ipv6
works "IPv6 only, and a bridge" --ipv6 --bridge

# Messages sent by eth1 never arrive.
RONDEL_INTERFACE=eth0 works "a name" --spare --bridge
RONDEL_INTERFACE=10.77.0.0/16 works "an IPv4 CIDR" --spare
RONDEL_INTERFACE=fd00:77::/32 works "an IPv6 CIDR" --spare --ipv6

echo "an interface that is not there"
! RONDEL_INTERFACE=ib0 average --bridge || fail "the job ran"
[[ $(grep -c 'RONDEL_INTERFACE has "ib0".*eth0 (10.77.0.1)' "$scratch/output") -gt 0 ]] ||
    fail "the interfaces are not listed: $(cat "$scratch/output")"

echo 'btl_tcp_if_include = eth0' >"$HOME/.openmpi/mca-params.conf"
works "the user's own list to include" --bridge
echo 'btl_tcp_if_exclude = lo' >"$HOME/.openmpi/mca-params.conf"
RONDEL_INTERFACE=eth0 works "a name, and the user's own list to exclude" --spare
