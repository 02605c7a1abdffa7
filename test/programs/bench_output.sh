# shellcheck shell=bash
# rondel-bench prints the right rows and fields. No test here checks a speed.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

exits 0 launch 2 "$bench" -b 8 -e 512K -f 16 -n 3 -w 1
check check_bench.py table 8 128 2048 32768 524288

exits 0 launch 3 "$bench" --minbytes 9001 --maxbytes 9001 --datatype all \
    --op all --iters 1 --warmup_iters 0 --json
check check_bench.py every_type_and_op 9001

exits 0 launch 2 "$bench" -b 0 -e 0.25M -i 128k -o avg -d float -n 2 \
    --out-of-place --compression bfloat16 --json
check check_bench.py sizes 0 131072 262144
check check_bench.py fields op=average dtype=float32 in_place=false \
    compression=bfloat16 samples=2 ranks=2 device=cpu

exits 0 singleton "$bench" -e 32 -c 0 --json
check check_bench.py fields wrong=null ranks=1 samples=301 busbw_gb_s=0

exits 0 launch 2 "$bench" -e 4K --spaced --out-of-place -n 1 --json
check check_bench.py fields wrong=0
exits 0 launch 2 "$bench" -e 8 --pause 1 -n 2 --json
check check_bench.py fields wrong=0 tensors=1

# The large cases take too long under a sanitizer, and run the same code.
if [[ -n $SANITIZER ]]; then
    exits 0 launch 2 "$bench" --model tiny -n 1 -w 1 --json
    check check_bench.py models tiny
else
    exits 0 launch 2 "$bench" --model all -n 1 -w 0 --json
    check check_bench.py models resnet50 bert-base tiny
    exits 0 launch 2 "$bench" -f 64 -n 1 -w 0 --json
    check check_bench.py sizes 8 512 32768 2097152 134217728
    # Were the tensor counted as the engine's, the figure would exceed its size.
    exits 0 launch 2 "$bench" --memory -b 128M -n 1 -w 0 --json
    check check_bench.py memory 128
    # The hosts differ in size, and 16-bit means are rounded between them.
    # shellcheck disable=SC2016 # each rank's shell expands these
    exits 0 launch 9 bash -c 'hosts=aaabcccdd rank=${PMIX_RANK:-$PMI_RANK}
        RONDEL_HOST_ID=${hosts:rank:1} exec "$@"' - \
        "$bench" -b 128K -e 128K -d all -o avg -n 1 -w 0 --json
    check check_bench.py fields wrong=0 ranks=9
fi

exits 0 launch 2 "$bench" --cpu-use=50 --json
check check_bench.py cpu_use

exits 0 launch 2 "$bench" --tracing "$scratch/t.json" -e 8 -n 2 --json
check check_bench.py fields wrong=0 dropped=0 ranks=2
python3 -I "$top_srcdir/test/timeline/check_trace.py" complete 2 "$scratch/t.json"

exits 0 launch 2 "$bench" --new-names=2 --json
check check_bench.py fields wrong=0 workload=new-names
says_once "$out" '"calls": 2000,'

# ./dev bench reads these rows.
if [[ -z $SANITIZER ]]; then
    exits 0 launch 2 "$top_builddir/bench/idle-groups"
    [[ $(grep -c '"with_us": ' "$out") == 6 ]] || fail "expected 6 rows"
fi
