# shellcheck shell=bash
# For ./dev: install and build the libraries, for bench/compare to measure.

bench_parts=(mpi torch tensorflow)

prepare_mpi() {
    local flavour

    need compiler autotools mpi hwloc zlib
    for flavour in release openmpi5 mpich; do
        build "$flavour" bench/rondel-bench bench/mpi-baseline || exit 1
        make_variable "$flavour" MPIRUN >"build/$flavour/bench/launcher"
    done
}

# Horovod's Python is too old for Rondel. A training step is mostly arithmetic,
# so Rondel gets the very builds of the frameworks that Horovod has.
prepare_tensorflow() {
    build_wheel || exit 1
    need_horovod
    conda_environment like-horovod python=3.11 tensorflow-cpu=2.15.0 \
        'pytorch=2.1.0=cpu_generic*' 'numpy<2' ||
        die "cannot install Horovod's frameworks"
}

prepare_torch() {
    prepare_tensorflow
    need_python_flavour torch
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
    ((${#parts[@]})) || parts=("${bench_parts[@]}")
    for part in "${parts[@]}"; do
        "prepare_$part"
    done
    compare --environments "$cache/conda-envs" "${rounds[@]}" "${parts[@]}"
}
