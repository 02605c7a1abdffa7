# shellcheck shell=bash
# For ./dev: run the tests in each flavour, and add up the results.

passed=0
failures=() # the log of each
skips=()    # a line on each

# What a sanitizer runs only when named, or with --slow, to keep the default run
# short. The plain flavour runs these, and mpi/random makes every kind of call.
lengthy='programs/(train|bench)_|hosts/|faults/|api/test_process'
lengthy+='|mpi/(allreduce|broadcast|same_bits)|limits/(full|small|requests)'
lengthy+='|cuda/(gpu_check|absent|example|test_|faults|paths)|mpi/(moves|reduce)'
declare -A left_for_slow=(
    [asan]="$lengthy|mpi/(matching|join)|api/test_groups|timeline/test_traced|unit/protocol"
    [tsan]="$lengthy|cuda/collectives"
)

# selected_tests FLAVOUR [PART...]: the tests with any such part in their path.
selected_tests() {
    local flavour=$1 all test part

    read -ra all <<<"$(make_variable "$1" TESTS)"
    shift
    for test in "${all[@]}"; do
        # These have only one thread.
        [[ $flavour == tsan && $# == 0 && $test =~ ^test/(unit|kernels|fuzz)/ ]] &&
            continue
        [[ $# == 0 && ${TEST_SLOW:-} != 1 && -v left_for_slow[$flavour] &&
            $test =~ ^test/(${left_for_slow[$flavour]}) ]] && continue
        for part in "${@:-}"; do
            if [[ $test == *"$part"* ]]; then
                echo "$test"
                break
            fi
        done
    done
}

# A test that left no result has failed.
record_result() {
    local stem=$1 result=

    [[ ! -f $stem.trs ]] || result=$(sed -n 's/^:test-result: *//p' "$stem.trs")
    case $result in
    PASS) passed=$((passed + 1)) ;;
    SKIP) skips+=("$stem: $(grep -m 1 SKIPPED "$stem.log" || echo no reason)") ;;
    *) failures+=("$stem.log") ;;
    esac
}

# test_flavour FLAVOUR [PART...]
test_flavour() {
    local flavour=$1 folder=build/$1 tests test run=(make)

    if ! build "$flavour" check TESTS=; then
        failures+=("$folder/make.out")
        return
    fi
    mapfile -t tests < <(selected_tests "$@")
    ((${#tests[@]})) || usage_error "no test or flavour matches: ${*:2}"
    # Before GCC 14, sanitizers crash under the address randomisation of
    # recent kernels.
    if [[ $flavour == ?san ]] && setarch -R true 2>/dev/null; then
        run=(setarch -R make)
    fi
    say "Testing $folder"
    find "$folder" -name '*.trs' -delete
    "${run[@]}" -s -C "$folder" -j "$(nproc)" check TESTS="${tests[*]}" 2>&1 |
        grep --line-buffered -E '^[A-Z]+: ' || true
    for test in "${tests[@]}"; do
        record_result "$folder/${test%.sh}"
    done
}

# The other flavours have run the suites. This builds them all from the tarball
# and runs one test, so it must make sure that no other test's file is left out.
distcheck() {
    local tarball left_out

    make -C build/plain -j "$(nproc)" distcheck TESTS=test/programs/example.sh \
        DISTCHECK_CONFIGURE_FLAGS="--without-cuda --enable-werror CFLAGS=-O0 \
        CXXFLAGS=-O0" || return 1
    [[ -e .git ]] || return 0
    tarball=build/plain/$(make_variable plain distdir).tar.gz
    left_out=$(source_files | grep -Ev '(^|/)\.' |
        grep -Fxv -f <(tar -tzf "$tarball" | cut -d / -f 2-))
    [[ -z $left_out ]] && return
    printf 'Missing from the tarball:\n%s\n' "$left_out"
    return 1
}

test_dist() {
    say "Testing the tarball"
    if configure plain && distcheck >build/distcheck.out 2>&1; then
        echo "PASS: distcheck"
        passed=$((passed + 1))
    else
        echo "FAIL: distcheck"
        failures+=(build/distcheck.out)
    fi
}

print_summary() {
    local log skip

    for log in "${failures[@]}"; do
        say "The end of $log"
        tail -n 100 "$log" || true
    done
    for skip in "${skips[@]}"; do
        echo "Skipped $skip"
    done
    for log in "${failures[@]}"; do
        echo "Failed: see $log"
    done
    echo "$passed passed, ${#failures[@]} failed, ${#skips[@]} skipped"
}

dev_test() {
    local argument flavour flavours=() parts=()

    for argument; do
        case $argument in
        --slow) export TEST_SLOW=1 ;;
        -*) usage_error "test has no option $argument" ;;
        *)
            if is_build_flavour "$argument" || is_python_flavour "$argument" ||
                [[ $argument =~ ^(dist|neon)$ ]]; then
                flavours+=("$argument")
            else
                parts+=("$argument")
            fi
            ;;
        esac
    done
    if ((${#flavours[@]} == 0)); then
        flavours=(plain asan tsan)
        [[ ${TEST_SLOW:-} != 1 ]] || flavours+=(mpich openmpi5)
        [[ ${TEST_SLOW:-} != 1 ]] || ((${#parts[@]})) || flavours+=(neon)
        ((${#parts[@]})) ||
            mapfile -t -O "${#flavours[@]}" flavours < <(python_flavours && echo dist)
    fi

    need compiler autotools mpi hwloc zlib cunit python
    # Only root can make the namespaces of the tests on two hosts.
    if ((EUID == 0)) && can_use_apt; then
        need iproute
    fi
    need_nvcc
    need_dataset
    TEST_DATASET=$(find_dataset) && export TEST_DATASET
    for flavour in "${flavours[@]}"; do
        if [[ $flavour == dist ]]; then
            test_dist
        elif [[ $flavour == neon ]]; then
            test_neon
        elif is_python_flavour "$flavour"; then
            test_python "$flavour" "${parts[@]}"
        else
            test_flavour "$flavour" "${parts[@]}"
        fi
    done
    print_summary
    ((${#failures[@]} == 0))
}
