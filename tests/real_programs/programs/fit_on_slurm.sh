#!/bin/bash
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --ntasks-per-node=1
#SBATCH --time=0-02:00:00
#SBATCH --signal=SIGUSR1@90
#SBATCH --output=logs/fit-%j.out
echo "run ${SLURM_RESTART_COUNT:-0}"
srun python fit_on_slurm.py
