#!/bin/sh
# Generate ./configure. A release tarball does not need this.
set -eu
cd "$(dirname "$0")"

need() {
    package=$1
    shift
    for program; do
        command -v "$program" >/dev/null && return
    done
    echo "autogen.sh: $1 is missing: install the package $package" >&2
    exit 1
}

need autoconf autoreconf
need automake automake
need libtool libtoolize glibtoolize
need pkg-config pkg-config
autoreconf --install
