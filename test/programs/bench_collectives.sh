# shellcheck shell=bash
# rondel-bench runs every collective, and notices wrong results of each.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

once=(--collective all -n 1 -w 0)

# Three ranks cannot share 2501 elements evenly. The next run has 0 or 1 element.
exits 0 launch 3 "$bench" "${once[@]}" -b 10004 -e 10004 -r 2 -o all --json
check check_bench.py collectives 2501 2 sum average min max product
exits 0 launch 2 "$bench" "${once[@]}" -b 0 -e 2 -i 2 -d half --out-of-place \
    --spaced --json
check check_bench.py fields in_place=false
check check_bench.py row_count 27

# These outputs are large enough for non-temporal stores, and end in mid-vector.
large=(-n 1 -w 0 -b 16777300 -e 16777300 --out-of-place -o average --json)
for ranks in 2 3; do
    exits 0 launch "$ranks" "$bench" "${large[@]}"
    check check_bench.py row_count 1
done
exits 0 launch 2 env RONDEL_SHM=0 "$bench" "${large[@]}"
check check_bench.py row_count 1

exits 0 singleton "$bench" "${once[@]}" -b 1K -e 1K
check check_bench.py titles_on_one_rank

exits 0 launch 2 "$bench" "${once[@]}" --model tiny --compression float16 --json
check check_bench.py model_in_collectives

faulty=("$top_builddir/test/programs/faulty_bench" "${once[@]}" -r 1 -b 132K
    -e 132K --json)
exits 1 launch 2 "${faulty[@]}"
check check_bench.py corrupted
says_once "$err" "13 elements are wrong"
FAULT=swap exits 1 launch 2 "${faulty[@]}" --out-of-place
check check_bench.py swapped

exits 0 launch 2 "$bench" "${once[@]}" --plan --model tiny --json
check check_bench.py fields plan=true
check check_bench.py row_count 8
