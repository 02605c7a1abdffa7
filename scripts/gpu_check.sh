#!/usr/bin/env bash
# `./dev gpu-check`: tests the GPU path on this host. It installs nothing,
# goes on past failures, and writes one report. See docs/gpu.md.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

usage() {
    cat <<END
Usage: ./dev gpu-check [OPTION...]
  --out DIR       for report.txt and logs.tar.gz (build/gpu-check)
  --mpi DIR       use this MPI bundle; the kit's is used if there is no mpicc
  --tree DIR      use this configured build tree, and make no new one
  --python FILE   the Python that has PyTorch or TensorFlow (python3)
  --ranks "N..."  the sizes of job ("1 2 4")
  --seconds N     the time for all of it (465)
  --stand-in      rehearse on the stand-in driver, which is no test of a GPU
  --make-kit      only make build/gpu-kit, on a machine with a network
END
}

out=$root/build/gpu-check kit=$root/build/gpu-kit
bundle='' tree='' rank_list="1 2 4" seconds=465 standin=false python=python3
while (($#)); do
    case $1 in
    --stand-in) standin=true ;;
    --out) out=$(realpath -m "${2:?$1 needs a value}") && shift ;;
    --mpi) bundle=$(realpath -m "${2:?$1 needs a value}") && shift ;;
    --tree) tree=$(realpath -m "${2:?$1 needs a value}") && shift ;;
    --python) python=${2:?$1 needs a value} && shift ;;
    --ranks) rank_list=${2:?$1 needs a value} && shift ;;
    --seconds) seconds=${2:?$1 needs a value} && shift ;;
    -h | --help) usage && exit ;;
    *) echo "gpu-check: there is no option \"$1\"" >&2 && exit 2 ;;
    esac
    shift
done
if [[ ! $seconds =~ ^[0-9]+$ || ! $rank_list =~ ^[1-8](\ [1-8])*$ ]]; then
    echo "gpu-check: --seconds takes a number, and --ranks numbers from 1 to 8" >&2
    exit 2
fi

# ---- The report ----

report=$out/report.txt
failed=0 passed=0 skipped=0

say() {
    printf '%s\n' "$*" | tee -a "$report"
}

quote() {
    sed 's/^/        /' | cut -c 1-200 | tee -a "$report"
}

skip() {
    say "SKIP    $1: $2"
    skipped=$((skipped + 1))
}

# Prints the first lines of $log that match, and fails if there are none.
excerpt() {
    grep -aE -m 6 "$1" "$log"
}

# step TITLE LIMIT_SECONDS COMMAND...: its output goes to $log.
step() {
    local title=$1 limit=$2 began=$SECONDS left=$((seconds - SECONDS)) status=124
    shift 2

    log=$logs/${title//[^a-zA-Z0-9]/_}.log
    if $standin || ((left < limit)); then
        limit=$left
    fi
    echo "There was no time left for it." >"$log"
    if ((left > 0)); then
        # pytest ends its own jobs a little sooner, and so can still report.
        TEST_DEADLINE=$((EPOCHSECONDS + limit - 5)) \
            timeout --kill-after=3 "$limit" "$@" >"$log" 2>&1 </dev/null
        status=$?
    fi
    if ((status == 0)); then
        say "PASS    $title ($((SECONDS - began)) s)"
        passed=$((passed + 1))
        return
    fi
    ((status == 124 || status == 137)) && title+=": out of time"
    say "FAIL    $title ($((SECONDS - began)) s)"
    { excerpt '^FAILED ' || excerpt '\.c:[0-9]+|rondel|rror' || tail -n 6 "$log"; } | quote
    failed=$((failed + 1))
    return 1
}

describe_host() {
    if $standin; then
        say "REHEARSAL on the stand-in driver. It uses the CPU: nothing here is about a GPU."
    else
        say "GPU check of Rondel"
        nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>&1 | quote
    fi
    {
        git -C "$root" describe --always --dirty 2>/dev/null
        nvcc --version 2>&1 | grep release
        echo "$(nproc) cores, $(df -h --output=avail /dev/shm | tail -n 1 | xargs) free in /dev/shm"
    } | quote
}

# ---- Building ----

use_bundle() {
    # shellcheck source=/dev/null
    source "$bundle/env.sh" || exit 2
    configure_flags=("MPIRUN=$bundle/bin/mpirun" "MPI_CFLAGS=-isystem $bundle/include"
        "MPI_LIBS=-L$bundle/lib -lmpi" "HWLOC_CFLAGS=-isystem $bundle/include"
        "HWLOC_LIBS=-L$bundle/lib -lhwloc" "CUNIT_CFLAGS=-isystem $bundle/include"
        "CUNIT_LIBS=-L$bundle/lib -lcunit")
    echo "MPI bundle: $bundle" | quote
}

# A host without the autotools builds the kit's tarball.
find_source() {
    source_folder=$root
    if command -v autoreconf >/dev/null && command -v libtoolize >/dev/null; then
        [[ -f $root/configure ]] || step autogen 60 env -C "$root" ./autogen.sh
    else
        source_folder=$root/build/gpu-source
        rm -rf "$source_folder" && mkdir -p "$source_folder"
        step "unpack the kit's source" 10 \
            tar -xzf "$kit/source.tar.gz" -C "$source_folder" --strip-components 1
    fi
}

# Compiling for this host's GPUs alone saves most of nvcc's time.
configure_tree() {
    local archs

    archs=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
        tr -d . | grep -Ex '[0-9]+' | sort -nu | xargs)
    tree=$root/build/gpu
    rm -rf "$tree" && mkdir -p "$tree"
    find_source &&
        step configure 60 env -C "$tree" "$source_folder/configure" --with-cuda \
            --disable-static "CUDA_ARCHS=${archs:-90}" "${configure_flags[@]}"
}

build() {
    local targets=(test/cuda/{semantics,collectives,streams,refusals,random,join}
        test/cuda/{kernels,ordered,measure})

    { [[ -n $tree ]] || configure_tree; } &&
        step build 180 make -C "$tree" -j "$(nproc)" "${targets[@]}"
}

# ---- Checking ----

# job TITLE LIMIT RANKS PROGRAM [ARGUMENT...]
job() {
    step "$1" "$2" "${MPIRUN:-mpirun}" -n "$3" "$tree/test/cuda/$4" "${@:5}"
}

# The tests fail if the engine takes another path than the one asked for.
run_suite() {
    local path=$1 ranks=$2 where="$1 path, $2 ranks"

    export RONDEL_GPU=$path
    job "every call at random: $where" 25 "$ranks" random || return
    ((ranks == 1)) || job "stream order: $where" 15 "$ranks" streams
    if ((ranks == 2)); then
        job "types, sizes and views: $where" 25 2 collectives
        job "joins: $where" 25 2 join a_joined_rank_adds_the_identity
    fi
    if ((ranks == 2)) && [[ $path != staged ]]; then
        job "kernels and norms: $where" 20 2 kernels
        STANDIN_NCCL_MISMATCH=hang job "ordered calls and graphs: $where" 25 2 ordered
    fi
}

run_path() {
    local ranks

    if [[ $1 == nccl ]] && ! has_nccl; then
        skip "nccl path" "neither the loader nor $python has a libnccl.so.2"
        return
    fi
    for ranks in $rank_list; do
        run_suite "$1" "$ranks"
    done
    unset RONDEL_GPU
}

# The wheels of PyTorch include NCCL, but not on a search path.
use_pytorchs_nccl() {
    local package

    has_nccl || ! package=$("$python" -c 'import nvidia.nccl as n; print(*n.__path__)' 2>/dev/null) ||
        export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$package/lib
}

has_nccl() {
    local folders folder

    IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
    for folder in "${folders[@]}"; do
        [[ ! -e $folder/libnccl.so.2 ]] || return 0
    done
    [[ $(PATH=$PATH:/sbin ldconfig -p) == *libnccl.so.2* ]]
}

count_gpus() {
    if $standin; then
        echo "$STANDIN_GPUS"
    else
        nvidia-smi -L 2>/dev/null | grep -c ^GPU
    fi
}

measure_sets() {
    local gpus model ranks=2

    gpus=$(count_gpus)
    ((gpus < 2)) || ranks=$gpus
    for model in "${models[@]}"; do
        TEST_MODEL=$model TEST_SAMPLES=${TEST_SAMPLES:-7} \
            job "$model on $ranks ranks" 30 "$ranks" measure sets
        grep -aE " on |path|NCCL" "$log" | head -n 8 | quote
    done
}

# Polls report "not ready", which is no error.
sanitize() {
    if $standin; then
        skip compute-sanitizer "it needs a GPU; the stand-in checks each access itself"
    elif ! command -v compute-sanitizer >/dev/null; then
        skip compute-sanitizer "it is not on PATH"
    else
        step compute-sanitizer 45 "${MPIRUN:-mpirun}" -n 2 compute-sanitizer \
            --tool memcheck --target-processes all --report-api-errors no \
            --error-exitcode 1 "$tree/test/cuda/collectives" \
            misaligned_views long_lists compression
    fi
}

# ---- The frameworks ----

has_module() {
    "$python" -c "import sys, importlib.util as u; sys.exit(not u.find_spec('$1'))" 2>/dev/null
}

# find_module NAME FOLDER: looks in the folder if Python lacks the module.
find_module() {
    has_module "$1" || export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$2
}

# can_run TITLE MODULE...: skips the step unless Python has these and Rondel.
can_run() {
    local module

    for module in "${@:2}" rondel; do
        has_module "$module" && continue
        skip "$1" "$python does not have $module"
        return 1
    done
}

# can_train TITLE [MODULE...]: likewise, for a step that needs FSDP2.
can_train() {
    can_run "$1" torch "${@:2}" || return
    "$python" -c 'import importlib.metadata as m, sys
sys.exit([int(part) for part in m.version("torch").split(".")[:2]] < [2, 6])' && return
    skip "$1" "it needs PyTorch 2.6 or later"
    return 1
}

# python_job TITLE LIMIT RANKS SCRIPT [ARGUMENT...]
python_job() {
    local launch=("${MPIRUN:-mpirun}" -n "$3" "$python")

    $standin && launch=("$python" "$root/test/torch_cuda/standin_jobs.py" -n "$3")
    step "$1" "$2" "${launch[@]}" "$root/test/$4" "${@:5}"
}

# run_framework NAME LIMIT
run_framework() {
    if $standin && [[ $1 == tensorflow ]]; then
        skip "$1" "it needs a GPU"
    elif can_run "$1" "$1"; then
        python_job "$1" "$2" 2 "cuda/$1_job.py" cuda && excerpt 'passed on' | quote
    fi
}

# run_training PATHS LIMIT SELECTION: runs those tests of test/torch_cuda.
run_training() {
    local title="DDP, FSDP2, the optimizer and graphs: $1" driver=real

    $standin && driver=standin
    can_train "$title" pytest || return
    # A stream that is held also holds those that share its connection to the GPU.
    step "$title" "$2" env CUDA_DEVICE_MAX_CONNECTIONS=32 TEST_CUDA_DRIVER=$driver \
        TEST_SLOW=0 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
        "$python" -m pytest -q -rfs "$root/test/torch_cuda" -k "$3"
    excerpt '^[0-9]+ (passed|failed)' | quote
}

# Ranks that share a GPU take turns on it, so each rank gets its own.
time_steps() {
    local title="training steps beside PyTorch's NCCL backend"

    can_train "$title" &&
        python_job "$title" 60 "$(count_gpus)" torch_cuda/step_times.py &&
        excerpt 'on the .* path|target' | quote
}

mkdir -p "$out" && : >"$report" && logs=$(mktemp -d) || exit 2
trap 'tar -czf "$out/logs.tar.gz" -C "$logs" . && rm -rf "$logs"' EXIT
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
unset "${!RONDEL_@}"
export RONDEL_NCCL_SECONDS=12 NCCL_DEBUG=${NCCL_DEBUG:-WARN}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_btl=^openib,ofi,uct,usnic,tcp OMPI_MCA_oob_tcp_if_include=lo

describe_host
configure_flags=() models=(resnet50 bert-base)
$standin && models=(tiny) && export TEST_SAMPLES=1
command -v mpicc >/dev/null || [[ -n $bundle || ! -d $kit/mpi ]] || bundle=$kit/mpi
[[ -z $bundle ]] || use_bundle
# The most telling steps come first. NCCL may hang, so its path follows the others.
if build; then
    if $standin; then
        export LD_LIBRARY_PATH=$tree/test/cuda/standin/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        export RONDEL_GPU_BUFFER_BYTES=1M STANDIN_GPUS=${STANDIN_GPUS:-1}
    fi
    use_pytorchs_nccl
    find_module rondel "$kit/python"
    find_module pytest "$kit/pytest"
    step "driver semantics" 30 "$tree/test/cuda/semantics"
    TEST_MODEL=${models[0]} job "kernel rates" 20 1 measure kernels &&
        grep -aE " on |GB/s" "$log" | quote
    run_path ipc
    job "refused calls" 15 2 refusals
    sanitize
    run_framework torch 30
    run_training "ipc and staged paths" 75 "not nccl_on_"
    run_path staged
    run_path nccl
    run_training "nccl path" 100 nccl_on_
    time_steps
    run_framework tensorflow 70
    measure_sets
fi
say "$passed passed, $failed failed, $skipped skipped, in $SECONDS s. The report is $report"
((failed == 0))
