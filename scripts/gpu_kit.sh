# shellcheck shell=bash
# For ./dev: what gpu-check needs on a host that has only compilers.

make_gpu_kit() {
    local kit=build/gpu-kit

    need compiler autotools mpi hwloc zlib cunit python
    need_nvcc
    rm -rf "$kit"
    mkdir -p "$kit"
    pack_mpi "$kit/mpi"
    configure plain
    quietly build/dist.out make -C build/plain dist
    mv "build/plain/$(make_variable plain distdir).tar.gz" "$kit/source.tar.gz"
    build_wheel
    cp -r "${python_site:?}" "$kit/python"
    quietly build/kit.out "${tools_python:?}" -m pip install --target "$kit/pytest" pytest
    say "Made $kit ($(du -sh "$kit" | cut -f 1)). Take it along with the checkout."
}
