#!/bin/bash
# Run a command as one rank for each task: sbatch slurm.sbatch python train.py
#
# With GPUs, have a task for each, as in --ntasks-per-node=8 --gpus-per-node=8.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2

# The ranks meet on the first node, and take their secret from the home folder.
# With --mpi=pmix, MPI connects them instead.
srun --mpi=none --kill-on-bad-exit "$@"
