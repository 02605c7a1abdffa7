# shellcheck shell=bash
# For ./dev: install and build each flavour, run the tests of several flavours
# at the same time, and add up the results.

# Flavours start in the order given, so the longest come first.
default_flavours=(plain tensorflow python torch)
all_flavours=(plain tensorflow-oldest tensorflow asan tsan horovod python mpich
    openmpi5 torch torch-oldest torch-newest torch-cuda trainers wheel perfetto neon dist
    ray python-ucx torch-ucx tensorflow-ucx)

# The longest tests of the default flavours. `./dev test` leaves them out unless
# it is given a flavour, and `./dev test --rest` runs only them.
rest='mpi/(moves|reduce|same_bits)|api/test_released|(cuda|faults)/faults|cuda/gpu_check'
rest+='|ucx/(collectives|faults|hosts|watchdog)'
rest+='|elastic/test_soak|launch/slurm|keras/test_keras_tf_job|c10d/test_torchrun_rendezvous'
rest+='|programs/train_accuracy|python/test_(leaks|packaging)|c10d/test_takeover'
rest+='|tensorflow/test_tensorflow_(deadlock|gpu_job|order|process)'
rest+='|(command|torch)/test_elastic_jobs|keras/test_keras_elastic'

# The plain flavour has every test of `make check`. Unless a test is named or
# --slow is given, the other flavours leave out those that match these patterns.
#
# These test a script or a compiler's output, and not the flavour's library.
build_only='api/test_header|cuda/(gpu_check|ptx|test_)|programs/layout'
# These programs run on one thread and start no MPI job.
sequential='unit/[^.]*$|kernels/|fuzz/'
# These repeat calls over many sizes and types. That takes minutes under a
# sanitizer or on MPICH, where mpi/random makes every kind of call instead.
sweeps='mpi/(allreduce|broadcast|moves|reduce|same_bits)|limits/requests'
# These start many jobs, and a sanitizer makes each start slow.
many_jobs='api/test_process|limits/(full|small)|programs/(train|bench)_'
many_jobs+='|cuda/(absent|example|faults|paths)|launch/(by_hand|slurm)'
# This counts threads, and a sanitizer starts threads of its own.
own_threads='unit/thread_states'
# These are about the order of events, so ThreadSanitizer runs them.
ordering='mpi/(matching|join)|api/test_groups|timeline/test_traced'
# These check the ABI, the installed files and the choice of a network, none of
# which depends on how threads interleave.
not_about_threads='launch/|api/test_released|programs/install|hosts/networks|limits/idle_fabric'
# These launch their jobs with Open MPI's options.
open_mpi_only='hosts/|faults/link_down'
# These check option parsing, training, the GPU or the ABI, which no MPI changes.
not_about_mpi='launch/|programs/(train_|bench_(errors|gpu|output))|api/test_released'
# This starts an engine for each allocation that can fail. MPICH spins in each
# start when the ranks outnumber the cores.
many_starts='faults/faults'
declare -A left_out=(
    [asan]="$build_only|$sweeps|$many_jobs|$own_threads|$ordering|unit/protocol"
    [tsan]="$build_only|$sweeps|$many_jobs|$own_threads|$sequential|cuda/collectives"
    [mpich]="$build_only|$sweeps|$sequential|$open_mpi_only|$not_about_mpi|$many_starts"
)
# These fail one call after another, or restart the engine for each case. That is
# to find leaks, so AddressSanitizer runs them.
about_leaks="$many_starts|cuda/(nccl|sends)"
left_out[tsan]+="|$not_about_threads|$about_leaks"
# These repeat other tests on UCX. ucx/start and ucx/lost cover what is new in them.
repeats_on_ucx='ucx/(collectives|faults|header|hosts|watchdog)'
left_out[asan]+="|$repeats_on_ucx"
left_out[tsan]+="|$repeats_on_ucx"
# MPICH brings a newer UCX than the system's, on which ranks are lost too.
left_out[mpich]+="|$repeats_on_ucx"
# These check the kernels' results, or spend their time waiting for the watchdog.
left_out[asan]+='|cuda/(frozen|kernels)'
left_out[tsan]+='|cuda/(frozen|kernels)'
# The flavour torch runs these on a recent version. The backend, which depends
# most on PyTorch's internals, is tested on the newest too.
left_out["torch-newest"]='torch/|horovod/'
# These spend their time starting workers, and the state's own tests remain.
left_out["torch-oldest"]='torch/test_elastic_jobs'

# These flavours repeat a suite on UCX. Unless a test is named or --slow is given,
# they run only the tests that match.
declare -A only=(
    ["python-ucx"]='python/test_(reductions|data_movement|process_sets|failures|exit_order|deadlocks)'
    ["torch-ucx"]='torch/test_collectives'
    ["tensorflow-ucx"]='tensorflow/test_tensorflow_collectives'
)

# The files to run for each flavour, separated by spaces.
declare -A selected=()

is_flavour() {
    [[ $1 =~ ^(dist|neon)$ ]] || is_build_flavour "$1" || is_python_flavour "$1"
}

# ---- Results -----------------------------------------------------------------

# record passed COUNT, record failed LOG, or record skipped REASON. Results go to
# a file, because each flavour runs in its own process.
record() {
    echo "$1 $2" >>"$results"
}

recorded() {
    sed -n "s/^$1 //p" "$results"
}

# record_make_result STEM: reads STEM.trs. A test that left none has failed.
record_make_result() {
    local stem=$1 result=

    [[ ! -f $stem.trs ]] || result=$(sed -n 's/^:test-result: *//p' "$stem.trs")
    case $result in
    PASS) record passed 1 ;;
    SKIP) record skipped "$stem: $(grep -m 1 SKIPPED "$stem.log" || echo no reason)" ;;
    *) record failed "$stem.log" ;;
    esac
}

# Fails if a test has failed.
print_summary() {
    local log failures

    mapfile -t failures < <(recorded failed)
    for log in "${failures[@]}"; do
        [[ -f $log ]] || continue
        say "The end of $log"
        tail -n 100 "$log"
    done
    recorded skipped | sed 's/^/Skipped /'
    recorded failed | sed 's/^/Failed: see /'
    echo "$(($(recorded passed | paste -sd +))) passed, ${#failures[@]} failed," \
        "$(recorded skipped | wc -l) skipped"
    ((${#failures[@]} == 0))
}

# ---- Installing --------------------------------------------------------------

need_test_tools() {
    need compiler autotools mpi ucx hwloc zlib cunit python
    # Only root can make the namespaces of the tests on two hosts.
    if ((EUID == 0)) && can_use_apt; then
        need iproute
        need_slurm
    fi
    need_nvcc
    need_dataset
}

# This runs in a subshell, so that a package that cannot be installed fails only
# the flavour that needs it.
install_flavour() (
    if is_python_flavour "$1"; then
        need_python_tools
        need_python_flavour "$1"
        [[ $1 != horovod ]] || need_horovod_and_its_frameworks
        [[ $1 != wheel ]] || { need_wheel_tools && need_mpi_wheels; }
    else
        own_mpi "$1" >/dev/null
    fi
)

dev_install() {
    local name status=0

    (($#)) || set -- "${default_flavours[@]}"
    for name; do
        [[ $name == lint ]] || is_flavour "$name" ||
            usage_error "install takes flavours and lint, not \"$name\""
    done
    need_test_tools
    for name; do
        if [[ $name == lint ]]; then
            need_linters
        else
            install_flavour "$name" || status=1
        fi
    done
    return "$status"
}

# ---- Building ----------------------------------------------------------------

list_tests() {
    local folders

    if is_python_flavour "$1"; then
        read -ra folders <<<"${python_suites[$1]:?}"
        find "${folders[@]}" -name 'test_*.py' | sort
    else
        make_variable "$1" TESTS | tr ' ' '\n'
    fi
}

# filter_tests FLAVOUR [PART...]: passes on the tests with any such part in their
# path, or else those of $scope.
filter_tests() {
    if (($# > 1)); then
        grep -F -f <(printf '%s\n' "${@:2}")
    elif [[ $scope == default ]]; then
        grep -Ev "^test/($rest)"
    elif [[ $scope == rest ]]; then
        grep -E "^test/($rest)"
    elif [[ -v only[$1] && ${TEST_SLOW:-} != 1 ]]; then
        grep -E "^test/(${only[$1]})"
    elif [[ -v left_out[$1] && ${TEST_SLOW:-} != 1 ]]; then
        grep -Ev "^test/(${left_out[$1]})"
    else
        cat
    fi
}

# prepare_flavour FLAVOUR [PART...]: builds it and selects its tests, or records
# why it cannot.
prepare_flavour() {
    local flavour=$1

    if ! install_flavour "$flavour"; then
        record failed "the installation of $flavour above"
    elif [[ $flavour =~ ^(dist|neon)$ ]]; then
        "test_$flavour" # These are mostly builds, so they run at this stage.
    elif [[ $flavour == wheel ]] && ! build_manylinux_wheels; then
        record failed build/manylinux/wheel.out
    elif [[ $flavour != wheel ]] && is_python_flavour "$flavour" && ! build_wheel; then
        record failed build/python/wheel.out
    elif [[ $flavour == torch-cuda ]] && ! build_torch_standin; then
        record failed "the build of $flavour above"
    elif [[ $flavour == tensorflow* ]] && ! build_standin; then
        record failed "the build of $flavour above"
    elif is_build_flavour "$flavour" && ! build "$flavour" check TESTS=; then
        record failed "the build of $flavour above"
    else
        selected[$flavour]=$(list_tests "$flavour" | filter_tests "$@" | xargs) ||
            usage_error "no test of $flavour matches: ${*:2}"
    fi
}

# The other flavours run the suites. This builds them all from the tarball and
# runs one test, so it must make sure that no other test's file is left out.
distcheck() {
    local tarball missing

    make -C build/plain -j "$(nproc)" distcheck TESTS=test/programs/example.sh \
        DISTCHECK_CONFIGURE_FLAGS="NVCC=/bin/false --enable-werror CFLAGS=-O0 \
        CXXFLAGS=-O0" || return 1
    [[ -e .git ]] || return 0
    tarball=build/plain/$(make_variable plain distdir).tar.gz
    missing=$(source_files | grep -Ev '(^|/)\.' |
        grep -Fxv -f <(tar -tzf "$tarball" | cut -d / -f 2-))
    [[ -z $missing ]] && return
    printf 'Missing from the tarball:\n%s\n' "$missing"
    return 1
}

test_dist() {
    say "Testing the tarball"
    if configure plain && distcheck >build/distcheck.out 2>&1; then
        echo "PASS: dist: distcheck"
        record passed 1
    else
        echo "FAIL: dist: distcheck"
        record failed build/distcheck.out
    fi
}

# ---- Running -----------------------------------------------------------------

# test_with_make FLAVOUR TEST...
test_with_make() {
    local flavour=$1 folder=build/$1 test run=(make)
    shift

    # Before GCC 14, sanitizers crash under the address randomisation of
    # recent kernels.
    if [[ $flavour == ?san ]] && setarch -R true 2>/dev/null; then
        run=(setarch -R make)
    fi
    find "$folder" -name '*.trs' -delete
    "${run[@]}" -s -C "$folder" -j "$(nproc)" check TESTS="$*" 2>&1 |
        sed -nuE "s/^[A-Z]+: /&$flavour: /p" || true
    for test; do
        record_make_result "$folder/${test%.sh}"
    done
}

# This runs in the background, in a process of its own.
test_flavour() {
    local tests start=$SECONDS

    trap - INT QUIT # A background process would ignore Ctrl-C.
    # shellcheck disable=SC2064 # the flavour's name is expanded here
    trap "((\$? == 0)) || record failed 'the errors of $1 above'" EXIT
    read -ra tests <<<"${selected[$1]}"
    say "Testing $1"
    if is_python_flavour "$1"; then
        test_with_pytest "$1" "${tests[@]}"
    else
        test_with_make "$1" "${tests[@]}"
    fi
    say "Tested $1 in $((SECONDS - start)) s"
}

# test_flavours JOBS FLAVOUR...: tests those that were built, JOBS at a time.
test_flavours() {
    local limit=$1 flavour
    shift

    for flavour; do
        [[ -v selected[$flavour] ]] || continue
        while (($(jobs -pr | wc -l) >= limit)); do
            wait -n || true
        done
        test_flavour "$flavour" &
    done
    wait
}

dev_test() {
    local flavour flavours=() parts=() scope=all start=$SECONDS
    # Many tests spend their time waiting for a launcher or for the watchdog.
    local limit=$(($(nproc) + 1))

    while (($#)); do
        case $1 in
        --slow) export TEST_SLOW=1 ;;
        --rest) scope=rest ;;
        --jobs)
            [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || usage_error "--jobs needs a count"
            limit=$2
            shift
            ;;
        -*) usage_error "test has no option $1" ;;
        *)
            if ! is_flavour "$1"; then
                parts+=("$1")
            elif [[ " ${flavours[*]} " != *" $1 "* ]]; then
                flavours+=("$1")
            fi
            ;;
        esac
        shift
    done
    if [[ $scope == rest ]]; then
        ((${#flavours[@]} + ${#parts[@]} == 0)) || usage_error "--rest takes no names"
        flavours=("${default_flavours[@]}")
    elif ((${#flavours[@]} + ${#parts[@]})); then
        flavours=("${flavours[@]:-plain}")
    elif [[ ${TEST_SLOW:-} == 1 ]]; then
        flavours=("${all_flavours[@]}")
    else
        flavours=("${default_flavours[@]}") scope=default
    fi

    need_test_tools
    TEST_DATASET=$(find_dataset) && export TEST_DATASET
    results=$(mktemp)
    trap 'rm -f "$results"' EXIT
    # A compiler that runs beside an MPI job slows it down many times over, so
    # all builds come first.
    for flavour in "${flavours[@]}"; do
        prepare_flavour "$flavour" "${parts[@]}"
    done
    say "Installed and built in $((SECONDS - start)) s"
    test_flavours "$limit" "${flavours[@]}"
    print_summary
}
