# shellcheck shell=bash
# For ./dev: install and build the libraries, for bench/compare to measure.

bench_parts=(ddp horovod tensorflow mpi torch busy link transport idle elastic)

# build_bench FLAVOUR PROGRAM...
build_bench() {
    local flavour=$1
    shift

    need compiler autotools mpi hwloc zlib
    build "$flavour" "${@/#/bench/}" || exit 1
    make_variable "$flavour" MPIRUN >"build/$flavour/bench/launcher"
}

prepare_mpi() {
    build_bench release rondel-bench mpi-baseline
    build_bench openmpi5 mpi-baseline
    build_bench mpich mpi-baseline
}

prepare_idle() {
    build_bench release idle-groups
}

can_make_hosts() {
    ((EUID == 0)) && need iproute && test/hosts/two-hosts.sh true 2>/dev/null
}

prepare_link() {
    can_make_hosts || die "the parts link and transport need root, to make network namespaces"
    build_bench release rondel-bench
}

prepare_transport() {
    prepare_link
}

prepare_ddp() {
    build_wheel || exit 1
    need_python_flavour torch
}

prepare_elastic() {
    prepare_ddp
}

prepare_busy() {
    prepare_ddp
}

# Horovod's Python is too old for Rondel. A training step is mostly arithmetic,
# so Rondel gets the very builds of the frameworks that Horovod has.
prepare_horovod() {
    build_wheel || exit 1
    need_horovod
    conda_environment like-horovod python=3.11 tensorflow-cpu=2.15.0 \
        'pytorch=2.1.0=cpu_generic*' 'numpy<2' ||
        die "cannot install Horovod's frameworks"
}

prepare_tensorflow() {
    prepare_horovod
}

prepare_torch() {
    prepare_horovod
    prepare_ddp
}

compare() {
    pip_install bench matplotlib==3.10.7 || die "cannot install matplotlib"
    "${cache:?}/pypi/bench/bin/python" -B bench/compare "$@"
}

dev_bench() {
    local rounds=() parts=() part

    if [[ $* == --report ]]; then
        compare
        return
    fi
    while (($#)); do
        if [[ $1 == --rounds ]]; then
            [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || usage_error "--rounds needs a count"
            rounds=(--rounds "$2")
            shift
        elif [[ $1 =~ ^[a-z]+$ && " ${bench_parts[*]} " == *" $1 "* ]]; then
            parts+=("$1")
        else
            usage_error "bench takes --report alone, or --rounds and parts, not \"$1\""
        fi
        shift
    done
    PATH=$PATH:/usr/sbin:/sbin
    ((${#parts[@]})) || for part in "${bench_parts[@]}"; do
        if [[ ! $part =~ ^(link|transport)$ ]] || can_make_hosts; then
            parts+=("$part")
        else
            say "Leaving out the part $part, which needs root to make network namespaces"
        fi
    done
    for part in "${parts[@]}"; do
        "prepare_$part"
    done
    compare --environments "$cache/conda-envs" "${rounds[@]}" "${parts[@]}"
}
