# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

use_chosen_driver
for ranks in "${rank_counts[@]}"; do
    echo "== $ranks ranks"
    STANDIN_SEED=${STANDIN_SEED:-$ranks} launch "$ranks" "$programs/collectives"
done
