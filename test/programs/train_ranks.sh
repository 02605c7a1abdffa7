# shellcheck shell=bash
# Any number of ranks follows one rank on the same global batch.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

need_train

# follow RANKS OPTION...
follow() {
    exits 0 alone "$train" "${@:2}" --save "$scratch/one"
    exits 0 launch "$1" "$train" "${@:2}" --save "$scratch/many"
    says_once "$out" "Weights: bit-identical on all ranks"
    check check_train.py same_weights "$scratch/one" "$scratch/many"
}

write_data good
# Three ranks have unequal shares, and then the fourth has none.
follow 3 --data "$small_data" --epochs 2 --steps 3 --batch 64
follow 4 --data "$small_data" --epochs 1 --steps 3 --batch 3

# The demo's own batch, on the real images if they are there.
[[ -n $SANITIZER ]] || follow 2 --data "$real_data" --epochs 1 --steps 20
