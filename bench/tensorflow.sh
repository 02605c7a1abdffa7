#!/usr/bin/env bash
# Average ResNet-50's gradients in a tf.function on 2 ranks, with Horovod and
# with Rondel in turn: bench/tensorflow.sh [ROUNDS]. It installs what it lacks.
set -euo pipefail
cd "$(dirname "$0")/.."

source bench/frameworks.sh

need_python_flavour tensorflow-oldest
need_python_flavour tensorflow

# measure MPIRUN PYTHON LIBRARY
measure() {
    on_two_ranks "$1" "$2" bench/tensorflow_gradients.py "$3"
}

measure_rondel() {
    PYTHONPATH=${python_site:?} measure mpirun "${cache:?}/pypi/$1/bin/python" rondel
}

say "Milliseconds a step, and how many times as fast as Horovod"
printf '%14s %22s %22s\n' "Horovod, 2.15" "Rondel, 2.15" "Rondel, newest"
for ((round = 0; round < ${rounds:?}; round++)); do
    base=$(measure "${horovod:?}/mpirun" "$horovod/python" horovod)
    oldest=$(measure_rondel tensorflow-oldest)
    newest=$(measure_rondel tensorflow)
    echo "$base $oldest $newest" | awk '{
        printf "%14s %15s %6.1f %15s %6.1f\n", $1, $2, $1 / $2, $3, $1 / $3 }'
done
