# shellcheck shell=bash source=test/launch/env.sh
# Ranks that are started by hand on two hosts, which have only IPv6 and a bridge.
source "${top_srcdir:?}/test/launch/env.sh"

enter_namespaces --ipv6 --bridge
example=$top_builddir/examples/allreduce
export WORLD_SIZE=2 MASTER_ADDR=h1 MASTER_PORT=29500

# start HOST RANK [VARIABLE...]: in the background, with its output in $scratch/RANK.
start() {
    "$two_hosts" "$1" "$(printf '%q ' env RANK="$2" "${@:3}" "$example")" \
        >"$scratch/$2" 2>&1 &
    pids[$2]=$!
}

# ends RANK STATUS TEXT
ends() {
    local status=0

    wait "${pids[$1]}" || status=$?
    cat "$scratch/$1"
    ((status == $2)) || fail "rank $1 has ended with $status"
    grep -qF -- "$3" "$scratch/$1" || fail "rank $1 does not say: $3"
}

both_average() {
    ends 0 0 "rank 0: 0.5 5 50"
    ends 1 0 "rank 1: 0.5 5 50"
}

# listeners SS_OPTION: succeeds if h1 has any, and prints their addresses.
listeners() {
    ss --no-header --listening --numeric "$1" | awk '{print $(NF > 5 ? 5 : 4)}' | grep .
}

echo "A name that means loopback on rank 0's host, as Debian has it"
sed 's/.* h1$/127.0.1.1 h1/' /etc/hosts >"$scratch/hosts"
# shellcheck disable=SC2016 # the inner shell expands them
start h1 0 bash -c 'mount --bind "$0" /etc/hosts && exec "$1"' "$scratch/hosts"
start h2 1
both_average

echo "An address in numbers is the only one that rank 0 listens on"
start h1 0 "RONDEL_RENDEZVOUS=[fd00:77::1]:29501"
[[ $(wait_until listeners --tcp) == "[fd00:77::1]:29501" ]] || fail "it is not"
start h2 1 "RONDEL_RENDEZVOUS=[fd00:77::1]:29501"
both_average

echo "A job on one host listens on a Unix socket, or else on loopback"
start h1 0 LOCAL_WORLD_SIZE=2
[[ $(wait_until listeners --unix) == *@rondel-* ]] || fail "there is no socket"
! listeners --tcp || fail "it listens on TCP"
start h1 1 LOCAL_WORLD_SIZE=2
both_average
start h1 0 LOCAL_WORLD_SIZE=2 RONDEL_RENDEZVOUS=h1:29501
[[ $(wait_until listeners --tcp) == "[::1]:29501" ]] || fail "not on loopback"
start h1 1 LOCAL_WORLD_SIZE=2 RONDEL_RENDEZVOUS=h1:29501
both_average

echo "Hosts that share no home folder"
mkdir "$scratch/other"
start h1 0
start h2 1 HOME="$scratch/other"
ends 1 1 "has another secret than this rank's ($scratch/other/.rondel-secret)"
start h2 1 HOME="$scratch/other" RONDEL_SECRET="$(<"$HOME/.rondel-secret")"
both_average

echo "Only a secret needs libcrypto"
# shellcheck disable=SC2016 # the inner shell expands them
hidden=(bash -c 'for file in $(ldconfig -p | grep -o "/.*/libcrypto\.so.*"); do
    mount --bind /dev/null "$file"; done; exec "$0"')
if ldd "$top_builddir/.libs/librondel.so" | grep libcrypto; then
    echo "SKIPPED: this MPI links to it"
else
    start h1 0 "${hidden[@]}"
    ends 0 1 "needs OpenSSL's libcrypto"
    start h1 0 LOCAL_WORLD_SIZE=2 "${hidden[@]}"
    start h1 1 LOCAL_WORLD_SIZE=2 "${hidden[@]}"
    both_average
fi

echo "Wrong addresses"
export RONDEL_START_SECONDS=1 WORLD_SIZE=4
start h1 0 MASTER_ADDR=localhost
start h2 1 MASTER_ADDR=h3
start h2 2 MASTER_ADDR=fd00:77::3
start h2 3
ends 0 1 "ranks 1-3 of 4 have not come"
grep -q "which other hosts cannot reach" "$scratch/0" || fail "rank 0 gives no cause"
ends 1 1 "h3:29500 (MASTER_ADDR): the name does not resolve"
ends 2 1 "cannot reach rank 0 at [fd00:77::3]:29500"
ends 3 1 "h1:29500 (MASTER_ADDR): Connection refused"
