# shellcheck shell=bash
# rondel-bench refuses bad options, and notices wrong results.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

# refuses MESSAGE OPTION...: check that the options are refused with the message.
refuses() {
    exits 2 singleton "$bench" "${@:2}"
    says_once "$err" "rondel-bench: $1"
    [[ ! -s $out ]] || fail "an error came with output"
}

for size in 12X -8 "" 1MM nan 99999999G; do
    refuses "-b/--minbytes: \"$size\" is not a size from 0 to" -b "$size"
done
refuses '-i/--stepbytes: "0" is not a size from 1' -i 0
refuses '-f/--stepfactor: "1" is not a whole number from 2' -f 1
refuses '-n/--iters: "0" is not a whole number from 1' --iters 0
refuses '-w/--warmup_iters: "-1" is not a whole number from 0' -w -1
refuses '-d/--datatype: "int7" is not one of float32, float64,' -d int7
refuses '-o/--op: "xor" is not one of sum, average,' -o xor
refuses '--model: "%s" is not one of resnet50, bert-base, tiny, all' --model %s
refuses '--device: "all" is not one of cpu, gpu' --device all
refuses '-g/--ngpus: "8" is not 1; start one rank for each GPU' -g 8
refuses '-b (2048) is larger than -e (1024)' -b 2K -e 1K
refuses 'give either -f or -i' -f 2 -i 8
refuses '--model has its own sizes' --model tiny -e 1M
refuses '--compression applies to float32 only' -d int8 --compression float16
one_run='--memory, --cpu-use, --tracing and --new-names need a run each'
refuses "$one_run" --memory --cpu-use
refuses "$one_run" --new-names --tracing t.json
refuses '--new-names takes no sizes' --new-names --model tiny
refuses '--tracing takes neither' --tracing t.json --pause 1
refuses '--cpu-use takes no sizes' --cpu-use -b 8
refuses '--collective: "scan" is not one of allreduce, reduce,' --collective scan
refuses '-o/--op does not apply to allgather' -o max --collective allgather
refuses '--compression does not apply to broadcast' --collective broadcast \
    --compression float16
refuses '-r/--root does not apply to allreduce' -r 0
refuses '--model does not apply to sendrecv' --collective sendrecv --model tiny
refuses '-e/--maxbytes does not apply to barrier' --collective barrier -e 8
refuses '--cpu-use measures allreduce only' --cpu-use --collective all
refuses '-r/--root: 1 is not a rank from 0 to 0' --collective reduce -r 1
refuses 'pingpong needs at least 2 ranks' --collective pingpong
refuses '-e needs a value' -e
refuses 'unknown option -z' -zb 8
refuses 'unknown option --fast' --fast
refuses 'unexpected argument "64M"' -b 8 64M

# Under mpirun, only one rank prints the message.
exits 2 launch 3 "$bench" -d int7
says_once "$err" '"int7" is not one of'
exits 0 launch 3 "$bench" --help
says_once "$out" "Usage:"
RONDEL_FUSION_BYTES=lots exits 1 launch 2 "$bench"
says_once "$err" "RONDEL_FUSION_BYTES"

(
    # A sanitizer reserves more address space than this, but has its own limit.
    [[ -n $SANITIZER ]] || ulimit -v $((64 << 20))
    exits 1 singleton "$bench" -b 16000G
    says_once "$err" "cannot allocate"
)

# A file that is no library hides any real driver.
touch "$scratch/libcuda.so.1"
LD_LIBRARY_PATH=$scratch exits 1 launch 2 "$bench" --device gpu -e 8
says_once "$err" "--device gpu needs NVIDIA's driver"

faulty=$top_builddir/test/programs/faulty_bench
exits 1 launch 2 "$faulty" -b 130K -e 130K -d all -o all -n 1 -w 0 --json
check check_bench.py fields wrong=1
says_once "$err" "60 elements are wrong"
exits 1 launch 2 "$faulty" --model tiny --out-of-place -n 1 -w 0 --json
check check_bench.py fields wrong=1000
