# shellcheck shell=bash
# The layout check of ./dev lint finds includes that go the wrong way.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

cd "$scratch"
mkdir -p core ops/cpu bench test other
touch core/rondel.h core/util/log.h core/net/job.h ops/batch.h bench/job.h test/suite.h

# includes STATUS FILE HEADER
includes() {
    printf '#include <stdio.h>\n#include %s\n' "$3" >"$2"
    exits "$1" python3 "$top_srcdir/scripts/check_layout.py" "$2"
}

includes 0 ops/cpu/a.c '"core/util/log.h"'
includes 0 ops/cpu/a.c '"ops/batch.h"'
includes 0 bench/a.c '<rondel.h>'
includes 0 bench/a.c '"job.h"'

includes 1 core/a.c '"ops/batch.h"'
says_once "$err" "core/a.c:2: core/ may not include ops/batch.h"
includes 1 core/a.c '"../ops/batch.h"'
says_once "$err" "core/ may not include ops/batch.h"
includes 1 ops/cpu/a.c '"test/suite.h"'
says_once "$err" "ops/ may not include test/suite.h"
includes 1 bench/a.c '<log.h>'
says_once "$err" "bench/ may not include core/util/log.h"
includes 1 other/a.c '<rondel.h>'
says_once "$err" "other is not in the layout table"
