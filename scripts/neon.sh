# shellcheck shell=bash
# For ./dev: the kernel tests, built for 64-bit Arm and run under qemu-user.

arm_root=${cache:?}/debian-arm64

# CUnit for Arm. apt gets lists of its own, so that the system keeps just its
# own architecture.
unpack_arm_cunit() (
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "Dir::State::Lists=$arm_root/lists" -o Dir::State::status=/dev/null
        -o "Dir::Cache=$arm_root/lists" -o "APT::Sandbox::User=$(id -un)")

    say "Unpacking libcunit1-dev for arm64 into $arm_root"
    mkdir -p "$arm_root/lists/partial" && cd "$arm_root" || exit
    "${apt[@]}" update || true
    "${apt[@]}" download libcunit1-dev && dpkg-deb -x libcunit1-dev_*.deb . &&
        rm -r lists libcunit1-dev_*.deb
)

has_arm_cunit() { [[ -f $arm_root/usr/lib/aarch64-linux-gnu/libcunit.a ]]; }

# Fails, and prints why as its last line, if this machine cannot have them.
need_arm_tools() {
    if can_use_apt; then
        need arm
    elif ! has_arm; then
        echo "it needs aarch64-linux-gnu-gcc and qemu-aarch64, and apt to get them"
        return 1
    fi
    has_arm_cunit || unpack_arm_cunit || true
    has_arm_cunit && return
    echo "apt's sources have no libcunit1-dev for arm64"
    return 1
}

# emulate PROGRAM [TEST...]: leaves a log and a result, as `make check` does.
emulate() {
    local stem=build/neon/$1 result=PASS

    qemu-aarch64 "$stem" "${@:2}" >"$stem.log" 2>&1 || result=FAIL
    echo "$result: neon/$1"
    echo ":test-result: $result" >"$stem.trs"
    record_make_result "$stem"
}

test_neon() {
    local folder=build/neon

    mkdir -p $folder
    if ! need_arm_tools >$folder/setup.out; then
        record skipped "$folder: $(tail -n 1 $folder/setup.out)"
        return
    fi
    say "Building $folder"
    if ! configure plain || ! quietly $folder/make.out make -C $folder \
        -j "$(nproc)" -f "$PWD/test/kernels/neon.mk" top="$PWD" \
        cunit="$arm_root/usr" CFLAGS="-O2 $(make_variable plain AM_CFLAGS)"; then
        record failed "$folder/make.out"
        return
    fi
    say "Testing $folder"
    emulate test_fpmode
    emulate test_int8
    emulate test_adasum
    emulate test_kernels
}
