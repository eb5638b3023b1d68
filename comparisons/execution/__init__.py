"""Execute runs: in stacks, in worker processes on this machine or on Slurm."""
