# shellcheck shell=bash source=test/launch/env.sh
# Jobs under the real Slurm, on one node and on two.
source "${top_srcdir:?}/test/launch/env.sh"

need_train
[[ -x ${TEST_SLURM:-}/usr/sbin/slurmd-wlm ]] ||
    skip "./dev test unpacks Slurm only for root, with apt"
enter_namespaces "$top_srcdir/test/launch/with-slurm.sh"
cd "$scratch" || exit
example=$top_builddir/examples/allreduce

write_data good
training=("$train" --data "$small_data" --epochs 2 --steps 3 --batch 64 --save)
exits 0 singleton "${training[@]}" one

# trains_alike TRANSPORT COMMAND...: which must run the training that follows it.
trains_alike() {
    rm -f many
    RONDEL_LOG=info exits 0 "${@:2}" "${training[@]}" many
    says_once "$out" "Weights: bit-identical on all ranks"
    grep -q "; $1" "$out" "$err" || fail "the transport is not $1"
    check check_train.py same_weights one many
}

# batch ARGUMENT...: submit a job, wait for it, and print its output. sbatch --wait
# would take seconds to notice the end.
batch() {
    local job

    job=$(sbatch --parsable --output=log "$@")
    wait_until has_ended "$job"
    cat log
    [[ $(scontrol show job "$job") == *JobState=COMPLETED* ]]
}

has_ended() {
    [[ -z $(squeue --noheader --jobs "$1") ]]
}

trains_alike UCX srun --mpi=none -N 1 -n 2
[[ ! -e .rondel-secret ]] || fail "a job on one node has made a secret"
trains_alike UCX batch "$top_srcdir/examples/jobs/slurm.sbatch"
trains_alike "Open MPI" srun --mpi=pmix -N 2 -n 3

echo "A batch script is one process"
exits 0 batch -n 4 --wrap "$(printf %q "$example")"
says_once "$out" "rank 0: 0 0 0"

echo "So is a shell, and a daemon that it starts, but not a step that it starts"
cat >shell <<END
((SLURM_PROCID == 0)) || exit 0
"$example" && setsid --wait "$example" && srun --overlap -n 2 "$example"
END
exits 0 python3 -c 'import os, pty, sys
sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))' srun --pty -n 2 bash shell
[[ $(grep -c "rank 0: 0 0 0" "$out") == 2 && $(grep -c ": 0.5 5 50" "$out") == 2 ]] ||
    fail "not two jobs of one rank, and one of two"

echo "A task that does not come is named"
# shellcheck disable=SC2016 # the task expands it
RONDEL_START_SECONDS=2 exits 1 srun --mpi=none -N 2 -n 2 \
    bash -c '((SLURM_PROCID == 1)) || exec "$0"' "$example"
grep -q "rank 1 of 2 has not come to rank 0 at h1:" "$err" || fail "it is not"
