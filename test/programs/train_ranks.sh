# shellcheck shell=bash
# Any number of ranks trains the same weights as one rank on the same batches.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

need_train

# compare_with_one_rank RANKS OPTION...
compare_with_one_rank() {
    exits 0 singleton "$train" "${@:2}" --save "$scratch/one"
    exits 0 launch "$1" "$train" "${@:2}" --save "$scratch/many"
    says_once "$out" "Weights: bit-identical on all ranks"
    check check_train.py same_weights "$scratch/one" "$scratch/many"
}

write_data good
# Three ranks get unequal shares of a batch. Of four ranks, one gets no image.
compare_with_one_rank 3 --data "$small_data" --epochs 2 --steps 3 --batch 64
compare_with_one_rank 4 --data "$small_data" --epochs 1 --steps 3 --batch 3

# This run uses the demo's default batch, and the real images if they are there.
[[ -n $SANITIZER ]] || compare_with_one_rank 2 --data "$real_data" --epochs 1 --steps 20
