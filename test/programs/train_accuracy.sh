# shellcheck shell=bash
# The demo learns Fashion-MNIST, and leaves a trace.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

need_train

# Sanitizers are too slow for the real data, so they check the rest without it.
if [[ -n $SANITIZER ]]; then
    write_data good
    steps=12 options=(--data "$small_data" --epochs 2 --batch 32)
elif [[ ! -d $real_data ]]; then
    skip "$real_data is missing: install dataset-fashion-mnist"
elif [[ -n ${TEST_SLOW:-} ]]; then
    steps=234 least=87 options=(--data "$real_data")
else
    steps=234 least=85 options=(--data "$real_data" --epochs 3)
fi

exits 0 launch 2 "$train" --trace "$scratch/a trace.json" "${options[@]}"
says_once "$out" "Data: Fashion-MNIST"
says_once "$out" "Weights: bit-identical on all ranks"
says_once "$out" "$scratch/a trace.json"
check check_train.py trace "$scratch/a trace.json" 2 "$steps"
[[ -n $SANITIZER ]] || check check_train.py accuracy "$least"
