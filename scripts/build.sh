# shellcheck shell=bash
# For ./dev: one configured tree for each flavour, under build/.

# A sanitizer's tests run the GPU kernels on the stand-in driver, which compiles
# them as C++, so nvcc need only build them for one GPU.
declare -A configure_flags=(
    [release]=""
    [plain]="--enable-werror"
    [asan]="--enable-werror --enable-sanitizer=address,undefined CUDA_ARCHS=80"
    [tsan]="--enable-werror --enable-sanitizer=thread CUDA_ARCHS=80"
    [mpich]="--enable-werror --without-cuda"
    [openmpi5]="--enable-werror --without-cuda"
)

# These flavours install their own MPI from conda-forge.
declare -A mpi_packages=([mpich]=mpich [openmpi5]=openmpi=5)

# Prints the arguments that make configure use the flavour's own MPI, if any.
own_mpi() {
    local prefix=${cache:?}/$1

    [[ -v mpi_packages[$1] ]] || return 0
    [[ -x $prefix/bin/mpicc ]] ||
        conda_install "$prefix" "${mpi_packages[$1]}" >&2 || return 1
    printf '%s\n' "MPICC=$prefix/bin/mpicc" "LDFLAGS=-Wl,-rpath,$prefix/lib"
}

is_build_flavour() {
    [[ -n $1 && -v configure_flags[$1] ]]
}

# quietly LOG COMMAND...: show the output only if the command fails.
quietly() {
    local log=$1
    shift

    "$@" >"$log" 2>&1 && return
    tail -n 60 "$log" >&2
    echo "dev: \"$*\" failed; its output is in $log" >&2
    return 1
}

# Prints what configure would find. A tree is made afresh when this changes, for
# example because CUnit was installed after the first build.
toolchain() {
    echo "$PWD ${CC:-} ${CXX:-} ${CFLAGS:-} ${LDFLAGS:-} ${MPICC:-} ${NVCC:-}"
    type -P gcc mpicc nvcc || true
    unmet cunit zlib
}

configure() {
    local folder=build/$1 flags mpi wanted

    read -ra flags <<<"${configure_flags[$1]}"
    mpi=$(own_mpi "$1") || die "cannot install ${mpi_packages[$1]} from conda-forge"
    [[ -z $mpi ]] || mapfile -t -O "${#flags[@]}" flags <<<"$mpi"
    # A sanitizer's reports need only line numbers, and full debugging information
    # would make its build half as long again.
    [[ $1 != ?san ]] || flags+=("CFLAGS=${CFLAGS:--O2 -g1}" "CXXFLAGS=${CXXFLAGS:--O2 -g1}")
    wanted="${flags[*]} $(toolchain)"
    mkdir -p build
    if [[ ! -f configure || ! -f Makefile.in ]]; then
        quietly build/autogen.log ./autogen.sh || return 1
    fi
    [[ -f $folder/toolchain && $(<"$folder/toolchain") == "$wanted" ]] && return
    say "Configuring $folder"
    rm -rf "$folder" && mkdir "$folder" &&
        quietly "$folder/configure.out" \
            env -C "$folder" ../../configure "${flags[@]}" &&
        echo "$wanted" >"$folder/toolchain"
}

# build FLAVOUR [MAKE_ARGUMENT...]
build() {
    configure "$1" || return 1
    say "Building build/$1"
    quietly "build/$1/make.out" make -C "build/$1" -j "$(nproc)" "${@:2}"
}

# make_variable FLAVOUR NAME...: prints their values on one line.
make_variable() {
    local flavour=$1
    shift

    # Update the Makefile first, so that its messages stay out of the result.
    make -s -C "build/$flavour" Makefile >&2
    # shellcheck disable=SC2016 # make expands these
    make -s --no-print-directory -C "build/$flavour" names="$*" \
        --eval 'show: ; @echo $(foreach name,$(names),$($(name)))' show
}

# Prints the project's files, including those that are not yet committed.
source_files() {
    local file

    [[ -e .git ]] || die "this needs a git checkout"
    git ls-files --cached --others --exclude-standard "$@" |
        while IFS= read -r file; do
            [[ ! -f $file ]] || echo "$file"
        done
}
