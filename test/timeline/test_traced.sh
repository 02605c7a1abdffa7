# shellcheck shell=bash
# The traces that real jobs leave.
# shellcheck source=test/timeline/common.sh
source "${top_srcdir:?}/test/timeline/common.sh"
traced=$top_builddir/test/timeline/traced

for shm in 1 0; do
    echo "RONDEL_TIMELINE with RONDEL_SHM=$shm"
    launch 3 env RONDEL_SHM=$shm RONDEL_TIMELINE=t.json "$traced" training
    check training 3 t.json
    expect_files t.json
done

echo "RONDEL_TIMELINE on one rank"
launch 1 env RONDEL_TIMELINE=t.json "$traced" training
check training 1 t.json
expect_files t.json

echo "two hosts, where only rank 0's RONDEL_TIMELINE counts"
launch 1 env RONDEL_HOST_ID=a RONDEL_TIMELINE=t.json "$traced" training : \
    -n 1 env RONDEL_HOST_ID=b RONDEL_TIMELINE=other.json "$traced" training : \
    -n 1 env RONDEL_HOST_ID=a "$traced" training
check training 3 t.json
expect_files t.json

echo "start and stop calls"
output=$(launch 3 "$traced" start_and_stop hostile_names unwritable_paths \
    full_disk 2>&1) || fail "$output"
check start_and_stop 3 first.json second.trace
check hostile_names 3 hostile.json
check full_disk 3 full.json
[[ $(grep -c warning: <<<"$output") == 1 &&
    $output == *"rondel[1]: warning: "*"full.rank1.json: File too large"* ]] ||
    fail "expected one warning, of the failed write: $output"
expect_files first.json full.json hostile.json second.trace

echo "an unwritable RONDEL_TIMELINE"
output=$(launch 2 env RONDEL_TIMELINE=missing/t.json "$traced" training 2>&1) &&
    fail "the job started without its timeline"
[[ $output == *"missing/t.rank0.json: No such file"* ]] || fail "$output"
expect_files

for ending in early_exit aborted; do
    echo "a job that ends with $ending"
    launch 3 env RONDEL_TIMELINE=t.json "$traced" $ending
    check ended 3 t.json
    expect_files t.json
done

echo "a killed job"
echo "an older trace" >killed.json
output=$(launch 3 env RONDEL_TIMELINE=killed.json "$traced" killed 2>&1) &&
    fail "the job survived: $output"
check killed 3 killed.rank{0,1,2}.json
expect_files killed.rank{0,1,2}.json
