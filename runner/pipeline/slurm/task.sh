# Keep this file. A Slurm task that dlm 1.0 queued checks that this path exists, to see that its node shares dlm's
# installation, and gives up if it does not. Nothing runs it: the script is now runner/clusters/slurm/task.sh.
