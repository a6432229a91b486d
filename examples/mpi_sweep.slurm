#!/bin/bash
# Submit from this folder with `sbatch mpi_sweep.slurm`. Add your site's account and partition.
#SBATCH --job-name=mpi_sweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=00:15:00

# Load your site's MPI here, and activate an environment with the extras cuda13, mpi and plot.
# With one rank for each GPU, no binding is needed: each rank picks its own.
srun python mpi_sweep.py
