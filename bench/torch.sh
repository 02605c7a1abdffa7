#!/usr/bin/env bash
# Time a small allreduce and ResNet-50's gradients from PyTorch on 2 ranks, with
# Rondel, Gloo and Horovod in turn: bench/torch.sh [ROUNDS]. It installs what it
# lacks.
set -euo pipefail
cd "$(dirname "$0")/.."

source bench/frameworks.sh

environments=${cache:?}/conda-envs
need_python_flavour torch-oldest
need_python_flavour torch

export OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo

# row LIBRARY ENVIRONMENT [MPIRUN]
row() {
    local store=$PWD/build/python/gloo-store times

    rm -f "$store"
    times=$(on_two_ranks "${3:-mpirun}" "$environments/$2/bin/python" \
        bench/torch_gradients.py "$1" --store "$store")
    # shellcheck disable=SC2086 # one word for each column
    printf '%-8s %-14s %10s %14s %14s %14s\n' "$1" "$2" $times
}

for ((round = 0; round < ${rounds:?}; round++)); do
    printf '%-23s %10s %14s %14s %14s\n' "" \
        "4 KiB, us" "in place, ms" "copied, ms" "optimizer, ms"
    PYTHONPATH=${python_site:?} row rondel torch
    row gloo torch
    PYTHONPATH=$python_site row rondel torch-oldest
    row horovod horovod "${horovod:?}/mpirun"
done
