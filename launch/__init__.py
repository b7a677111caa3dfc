"""Scripts that start `boostcl` on several processes, a TPU pod or SLURM, and sweep it. See docs/scaling.md."""
