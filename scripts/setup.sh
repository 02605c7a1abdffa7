# shellcheck shell=bash
# For ./dev: find what a command needs, and install what is missing.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/rondel
conda_prefix=$cache/conda

say() {
    echo "== $*"
}

die() {
    echo "dev: $*" >&2
    exit 1
}

usage_error() {
    echo "dev: $*; try ./dev help" >&2
    exit 2
}

on_path() {
    local program
    for program; do
        command -v "$program" >/dev/null || return 1
    done
}

# ---- Needs: how to tell that each is met, and which packages meet it ---------

has_compiler() { on_path "${CC:-gcc}" "${CXX:-g++}" make; }
has_autotools() { on_path autoreconf automake libtoolize pkg-config; }
has_mpi() { on_path "${MPICC:-mpicc}" mpirun && compiles_with_mpi; }
has_hwloc() { pkg-config --atleast-version=2 hwloc 2>/dev/null; }
has_ucx() { pkg-config --exists ucx 2>/dev/null; }
has_zlib() { pkg-config --exists zlib 2>/dev/null; }
has_cunit() { pkg-config --exists cunit 2>/dev/null; }
has_iproute() { PATH=$PATH:/usr/sbin:/sbin on_path ip tc sysctl; }
has_node() { on_path node; }
has_arm() { on_path qemu-aarch64 && compiles_for_arm; }
has_python() {
    python3 -c 'import ensurepip, sys, venv
sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}
has_python_headers() { has_python && [[ -f $(python_include)/Python.h ]]; }

# Debian ships mpicc apart from the headers. conda-forge's mpicc names a
# compiler that need not be installed, so only its flags are used.
compiles_with_mpi() {
    local command
    read -ra command <<<"$("${MPICC:-mpicc}" -show 2>/dev/null)"
    echo '#include <mpi.h>' |
        "${CC:-gcc}" "${command[@]:1}" -E - >/dev/null 2>&1
}

compiles_for_arm() {
    echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E - >/dev/null 2>&1
}

declare -A apt_packages=(
    [compiler]="gcc g++ make"
    [autotools]="autoconf automake libtool pkg-config"
    [mpi]="libopenmpi-dev openmpi-bin"
    [hwloc]="libhwloc-dev"
    [ucx]="libucx-dev"
    [zlib]="zlib1g-dev"
    [cunit]="libcunit1-dev"
    [python]="python3 python3-venv"
    [python_headers]="python3-dev"
    [node]="nodejs"
    [iproute]="iproute2 procps"
    [arm]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
)
declare -A conda_packages=(
    [compiler]="gcc=13 gxx=13 binutils make"
    [autotools]="autoconf automake libtool pkg-config"
    [mpi]="openmpi openssh" # Open MPI 4 does not start without ssh
    [hwloc]="libhwloc libxml2-devel" # hwloc.pc names libxml2
    [ucx]="ucx"
    [zlib]="zlib"
    [cunit]="cunit"
    [python]="python"
    [python_headers]="python"
    [node]="nodejs"
)

# ---- apt ---------------------------------------------------------------------

can_use_apt() {
    on_path apt-get && { ((EUID == 0)) || sudo -n true 2>/dev/null; }
}

apt_install() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq
        -o DPkg::Lock::Timeout=300)

    ((EUID == 0)) || apt=(sudo -n "${apt[@]}")
    say "Installing with apt: $*"
    # One stale source fails the update, though the others may have all we need.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --no-install-recommends "$@" </dev/null >/dev/null
}

# Unpack a package of plain files under $cache/debian, which needs no root.
apt_unpack() (
    on_path apt-get || exit 1
    say "Unpacking $1 into $cache/debian"
    mkdir -p "$cache/debian" && cd "$cache/debian" &&
        apt-get -qq download "$1" && dpkg-deb -x "$1"_*.deb . && rm "$1"_*.deb
)

# ---- conda-forge -------------------------------------------------------------

# Fetch micromamba from conda-forge with rattler, conda's client on PyPI.
fetch_micromamba() {
    local pip=(python3 -m pip) wheels

    on_path python3 || return 1
    if ! "${pip[@]}" --version >/dev/null 2>&1; then
        apt_unpack python3-pip-whl || return 1
        wheels=("$cache"/debian/usr/share/python-wheels/pip-*.whl)
        pip=(python3 "${wheels[0]}/pip")
    fi
    say "Fetching micromamba into $cache/micromamba"
    "${pip[@]}" install -q --upgrade --target "$cache/rattler" \
        py-rattler==0.28.0 &&
        PYTHONPATH=$cache/rattler python3 scripts/fetch_micromamba.py \
            "$cache/micromamba"
}

# conda_install PREFIX PACKAGE...
conda_install() {
    local prefix=$1 client verb=create own=$cache/micromamba/bin/micromamba
    shift

    for client in micromamba mamba conda "$own"; do
        on_path "$client" && break
    done
    on_path "$client" || fetch_micromamba ||
        die "cannot install $*: put micromamba, mamba or conda on PATH"
    [[ -d $prefix/conda-meta ]] && verb=install
    say "Installing from conda-forge into $prefix: $*"
    CONDA_PKGS_DIRS=$cache/packages "$client" "$verb" -q -y -p "$prefix" \
        --override-channels -c conda-forge "$@" </dev/null >/dev/null
}

# conda_environment NAME PACKAGE...: installs them in $cache/conda-envs/NAME.
conda_environment() {
    local folder=$cache/conda-envs/$1
    shift

    [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
    conda_install "$folder" "$@" && echo "$*" >"$folder/installed"
}

use_conda_prefix() {
    [[ -d $conda_prefix/conda-meta && :$PATH: != *:$conda_prefix/bin:* ]] ||
        return 0
    export PATH=$conda_prefix/bin:$PATH
    export PKG_CONFIG_PATH=$conda_prefix/lib/pkgconfig:$conda_prefix/share/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
    export LDFLAGS="-Wl,-rpath,$conda_prefix/lib${LDFLAGS:+ $LDFLAGS}"
    # This Open MPI has plug-ins for fabrics whose libraries it does not bring.
    export OMPI_MCA_mca_base_component_show_load_errors=0
}

# ---- What the commands call --------------------------------------------------

install_needs() {
    local name words packages=()

    if can_use_apt; then
        for name; do
            read -ra words <<<"${apt_packages[$name]}"
            packages+=("${words[@]}")
        done
        apt_install "${packages[@]}" || die "apt cannot install ${packages[*]}"
        return
    fi
    # conda-forge's compiler does not see the system's libraries.
    [[ " $* " == *" compiler "* ]] &&
        set -- compiler autotools mpi hwloc zlib cunit
    for name; do
        read -ra words <<<"${conda_packages[$name]}"
        packages+=("${words[@]}")
    done
    conda_install "$conda_prefix" "${packages[@]}" ||
        die "conda-forge cannot install ${packages[*]}"
    use_conda_prefix
    hash -r
}

unmet() {
    local name
    for name; do
        "has_$name" || echo "$name"
    done
}

# need NAME...: installs those of the needs in the tables above that are unmet.
need() {
    local missing

    use_conda_prefix
    mapfile -t missing < <(unmet "$@")
    ((${#missing[@]})) || return 0
    install_needs "${missing[@]}"
    # A new pkg-config may not look where the old one found a library.
    mapfile -t missing < <(unmet "$@")
    ((${#missing[@]} == 0)) || install_needs "${missing[@]}"
    mapfile -t missing < <(unmet "$@")
    ((${#missing[@]} == 0)) ||
        die "still missing after installing: ${missing[*]}"
}

# Prints the folder that has Fashion-MNIST. If none has, prints Debian's and fails.
find_dataset() {
    local folder debian=/usr/share/datasets/fashion-mnist

    for folder in "$debian" "$cache/debian$debian"; do
        if [[ -f $folder/train-images-idx3-ubyte.gz ]]; then
            echo "$folder"
            return
        fi
    done
    echo "$debian"
    return 1
}

# Training uses generated images if this fails.
need_dataset() {
    local fetch=apt_unpack

    find_dataset >/dev/null && return
    can_use_apt && fetch=apt_install
    "$fetch" dataset-fashion-mnist || say "Fashion-MNIST cannot be installed"
}

# Slurm is unpacked and not installed, so that the machine gets no service.
need_slurm() {
    local package

    export TEST_SLURM=$cache/debian
    [[ ! -x $TEST_SLURM/usr/sbin/slurmd-wlm ]] || return 0
    for package in slurm-wlm-basic-plugins slurm-client slurmctld slurmd; do
        apt_unpack "$package" || { say "Slurm cannot be installed" && break; }
    done
}

# pip_install NAME REQUIREMENT...: installs them in $cache/pypi/NAME.
pip_install() {
    local folder=$cache/pypi/$1
    shift

    [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
    need python
    say "Installing from PyPI into $folder: $*"
    python3 -m venv --clear "$folder" && install_into "$folder" "$@" &&
        echo "$*" >"$folder/installed"
}

# install_into FOLDER REQUIREMENT...: leaves out Triton, which PyTorch requires.
# That takes a gigabyte, slows each import, and only compiles for real GPUs.
install_into() {
    local pip=("$1/bin/pip" install -q --disable-pip-version-check) needs=()

    if [[ " ${*:2} " == *" torch "* ]]; then
        "${pip[@]}" --no-deps torch || return 1
        mapfile -t needs < <("$1/bin/python" -c 'import importlib.metadata as m
print(*m.requires("torch"), sep="\n")' | grep -Ev '^triton|extra ==')
        pip+=(--no-warn-conflicts)
    fi
    mapfile -t -O "${#needs[@]}" needs < <(printf '%s\n' "${@:2}" | grep -vx torch)
    "${pip[@]}" "${needs[@]}"
}

# has_version PROGRAM VERSION
has_version() {
    [[ $("$1" --version 2>/dev/null)$'\n' == *" $2"[!0-9.]* ]]
}

# need_tool PROGRAM VERSION REQUIREMENT: put exactly that version on PATH.
need_tool() {
    has_version "$1" "$2" && return
    pip_install "$1" "$3" || die "cannot install $3 from PyPI"
    export PATH=$cache/pypi/$1/bin:$PATH
}

# The GPU path is tested without a GPU, but not without a CUDA compiler.
need_nvcc() {
    local found

    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin on_path "${NVCC:-nvcc}" &&
        return
    pip_install cuda nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 \
        nvidia-nvvm==13.0.88 nvidia-cuda-runtime==13.0.96 \
        nvidia-cuda-cccl==13.0.85 nvidia-nccl-cu13==2.28.9 ||
        die "cannot install nvcc from PyPI"
    found=("$cache"/pypi/cuda/lib/python*/site-packages/nvidia/cu13/bin)
    export PATH=${found[0]}:$PATH
    # For the test that compares with nccl.h.
    export C_INCLUDE_PATH=${found[0]}/../../nccl/include${C_INCLUDE_PATH:+:$C_INCLUDE_PATH}
}
