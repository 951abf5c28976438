#!/bin/bash
#SBATCH --array=0-1
#SBATCH --gres=gpu:1
#SBATCH --output=sweep-%A_%a.out

models=(wide deep)
python train.py --model "${models[$SLURM_ARRAY_TASK_ID]}" --seed "$SLURM_JOB_ID"
