# shellcheck shell=bash
# rondel.h stands alone in C and C++, and is all that the library exports.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"
read -ra cc <<<"${CC:?}"
read -ra cxx <<<"${CXX:?}"
cp "$top_srcdir/core/rondel.h" "$scratch"
cd "$scratch" || exit

cat >user.c <<'END'
#include "rondel.h"
#include "rondel.h"

rondel_status average(rondel_group *group, float *value)
{
    rondel_options options = RONDEL_OPTIONS_INIT;
    rondel_tensor tensor =
        rondel_tensor_of(value, value, RONDEL_FLOAT32, 0, NULL);

    return rondel_allreduce(group, "x", &tensor, 1, RONDEL_AVERAGE, &options);
}
END
strict=(-pedantic -Wall -Wextra -Wconversion -Werror -c user.c -o user.o)
"${cc[@]}" -std=c99 "${strict[@]}"
"${cxx[@]}" -x c++ -std=c++11 "${strict[@]}"
nm -u user.o | grep -E ' _?rondel_allreduce$' ||
    fail "C++ mangles the functions' names"

library=$top_builddir/.libs/librondel.so
[[ -f $library ]] || skip "the list of exports is checked for ELF libraries only"
"${cc[@]}" -E -P rondel.h | tr '\n;' ' \n' |
    sed -n 's/.*visibility("default")))[^(]*[ *]\(rondel_[a-z_]*\)(.*/\1/p' |
    sort >declared
nm -D --defined-only "$library" | awk '{ print $3 }' |
    grep -vE '^(_init|_fini|_end|_edata|__bss_start|MPI_Finalize)$' | sort >exported
diff declared exported || fail "the header (<) and the library (>) differ"
