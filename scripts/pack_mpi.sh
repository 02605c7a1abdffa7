# shellcheck shell=bash
# For ./dev: a copy of Debian's Open MPI 4, hwloc and CUnit that runs from any
# folder, on one host. Its env.sh sets a shell up to use it.

pack_mpi() {
    local to=$1 from name

    from=/usr/lib/$(gcc -dumpmachine)
    [[ -e $from/libmpi.so.40 && -x /usr/bin/orterun ]] ||
        die "an MPI bundle is made from Debian's or Ubuntu's Open MPI 4"
    mkdir -p "$to"/{bin,etc,include,share,lib/openmpi3,lib/pmix}
    cp -L /usr/bin/{orterun,orted} "$to/bin"
    ln -sf orterun "$to/bin/mpirun"
    find "$from/openmpi/lib/openmpi3" -name 'mca_*.so' |
        grep -Ev 'ucx|ofi|psm|openib|romio|flux|slurm|monitoring|netlink|btl_sm|mca_(atomic|memheap|scoll|spml|sshmem)_' |
        xargs cp -Lt "$to/lib/openmpi3"
    cp -L "$from"/pmix2/lib/pmix/*{zlib,default}.so "$to/lib/pmix"
    for name in libmpi.so.40 libhwloc.so.15 libcunit.so.1; do
        cp -L "$from/$name" "$to/lib"
        ln -sf "$name" "$to/lib/${name%.*}"
    done
    ldd "$to"/bin/orterun "$to"/lib/*.so.* "$to"/lib/*/*.so |
        awk '$2 == "=>" && $3 ~ "^/" { print $3 }' | sort -u |
        grep -Ev '/lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so' |
        xargs cp -Lt "$to/lib"
    cp -rL /usr/share/openmpi "$from/pmix2/share/pmix" "$to/share"
    cp -rL "$from"/openmpi/include/mpi*.h /usr/include/{hwloc.h,hwloc,CUnit} \
        "/usr/include/${from##*/}/hwloc" "$to/include"
    cat >"$to/env.sh" <<'END'
B=$(cd "${BASH_SOURCE[0]%/*}" && pwd)
export PATH=$B/bin:$PATH LD_LIBRARY_PATH=$B/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export OPAL_PREFIX=$B OPAL_LIBDIR=$B/lib OPAL_PKGLIBDIR=$B/lib/openmpi3
export OPAL_SYSCONFDIR=$B/etc OPAL_PKGDATADIR=$B/share/openmpi HWLOC_PLUGINS_PATH=$B/none
export PMIX_INSTALL_PREFIX=$B PMIX_MCA_mca_base_component_path=$B/lib/pmix
export OMPI_MCA_plm=isolated OMPI_MCA_btl_vader_single_copy_mechanism=none
END
}
