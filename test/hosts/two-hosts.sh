#!/usr/bin/env bash
# Run a command on h1, one of two hosts on a private network with no way out.
#
#   two-hosts.sh [OPTION...] mpirun -H h1:2,h2:2 -n 4 PROGRAM
#
#   --ipv6       the hosts have no IPv4 addresses
#   --bridge     each also has a docker0 bridge, with one and the same address
#   --spare      each also has an interface eth1, which leads nowhere
#   --rate RATE  limit each direction, as in 1gbit
#
# Needs root and iproute2. The hosts are namespaces, and go when the command ends.
set -euo pipefail
self=$(readlink -f "$0")

# log_in [OPTION...] HOST COMMAND: what the launcher uses in place of ssh.
log_in() {
    while [[ $1 == -* ]]; do shift; done
    exec ip netns exec "$1" unshare --uts --ipc bash -c \
        "hostname $1 && mount -t tmpfs tmpfs /dev/shm && ${*:2}"
}

# add_address HOST INTERFACE NETWORK: gives the host's address there.
add_address() {
    if $ipv6; then
        ip -n "$1" address add "fd00:$3::${1#h}/64" dev "$2" nodad
        echo "fd00:$3::${1#h}"
    else
        ip -n "$1" address add "10.$3.0.${1#h}/24" dev "$2"
        echo "10.$3.0.${1#h}"
    fi
}

# A bridge needs a port to be up.
add_bridge() {
    ip -n "$1" link add "$2" up type bridge
    ip -n "$1" link add "$2-a" up master "$2" type veth peer name "$2-b"
    ip -n "$1" link set "$2-b" up
}

set_up_host() {
    ip netns exec "$1" sysctl -qw net.ipv6.conf.{default,eth0}.accept_dad=0
    echo "$(add_address "$1" eth0 77) $1" >>/run/hosts
    ip -n "$1" link set lo up
    ip -n "$1" link set eth0 up
    if $bridge; then
        add_bridge "$1" docker0
        ip -n "$1" address add 172.17.0.1/16 dev docker0
    fi
    if $spare; then
        add_bridge "$1" eth1
        add_address "$1" eth1 88 >/dev/null
    fi
    [[ -z $rate ]] ||
        tc -n "$1" qdisc add dev eth0 root tbf rate "$rate" burst 256k latency 50ms
}

case ${TWO_HOSTS_STAGE:-outside} in
outside)
    TWO_HOSTS_STAGE=building exec unshare --net --mount --pid --fork \
        --kill-child --mount-proc bash "$self" "$@"
    ;;
built) log_in "$@" ;;
esac

ipv6=false bridge=false spare=false rate=
while [[ ${1:-} == --* ]]; do
    case $1 in
    --ipv6) ipv6=true ;;
    --bridge) bridge=true ;;
    --spare) spare=true ;;
    --rate) rate=${2:?--rate needs a value} && shift ;;
    *) echo "two-hosts.sh: there is no option $1" >&2 && exit 2 ;;
    esac
    shift
done
: "${1:?two-hosts.sh needs a command}"

mount -t tmpfs tmpfs /run
printf '%s localhost\n' 127.0.0.1 ::1 >/run/hosts
ip netns add h1
ip netns add h2
ip link add eth0 netns h1 type veth peer name eth0 netns h2
set_up_host h1
set_up_host h2
mount --bind /run/hosts /etc/hosts
# The kernel may take a second to report the link as running, which UCX needs.
for host in h1 h2; do
    until [[ $(ip -n $host link show eth0) == *"state UP"* ]]; do sleep 0.05; done
done

export TWO_HOSTS_STAGE=built
export OMPI_MCA_plm_rsh_agent=$self PRTE_MCA_plm_ssh_agent=$self
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# The hosts share the machine's cores, so ranks must not be bound to them.
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
export PRTE_MCA_hwloc_default_binding_policy=none
# Allowed to oversubscribe, Open MPI 5 would put all ranks on the first host.
export PRTE_MCA_rmaps_default_mapping_policy=slot:oversubscribe
"$self" h1 "$(printf '%q ' "$@")"
