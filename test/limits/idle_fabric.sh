# shellcheck shell=bash
# A job on several hosts says once that MPI does not use their RDMA adapters.
# shellcheck source=test/limits/mounts.sh
source "${top_srcdir:?}/test/limits/mounts.sh"
program=$top_builddir/examples/allreduce

# MPI must not take the made-up adapter for a real one.
export UCX_TLS=self,sm,tcp FI_PROVIDER=shm,tcp HWLOC_COMPONENTS=-linuxio
mount -t tmpfs tmpfs /sys/class 2>/dev/null || skip "/sys/class cannot be covered"
mkdir -p /sys/class/infiniband/mlx5_0/ports/1
echo "4: ACTIVE" >/sys/class/infiniband/mlx5_0/ports/1/state

output=$(launch 2 "$program" 2>&1) || fail "$output"
[[ $output != *TCP* ]] || fail "a job on one host has warned: $output"

output=$(launch 1 env RONDEL_HOST_ID=a "$program" : \
    -n 1 env RONDEL_HOST_ID=b "$program" 2>&1) || fail "$output"
[[ $(grep -c 'fallen back to TCP on 2 of 2 hosts: a has .* mlx5_0' <<<"$output") == 1 ]] ||
    fail "not one warning: $output"
