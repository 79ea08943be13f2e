#!/usr/bin/env bash
# Run an lrta command on one or several SLURM nodes. Options given to sbatch replace those below:
#   sbatch --nodes=2 --gpus-per-node=4 lrta.sbatch run paper-maira --data DATA --out RUN compute.workers=8
# Submit it with lrta's environment active. See docs/clusters.md.
#SBATCH --job-name=lrta
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
: "${SLURM_JOB_ID:?not inside a SLURM job. Submit this script with sbatch.}"

# Nodes often have no internet: `lrta download models RECIPE` fetches the weights beforehand.
export HF_HUB_OFFLINE=1
# Without --ntasks, SLURM may leave SLURM_NTASKS unset. SLURM_NTASKS_PER_NODE is set only by its own option.
export LRTA_SLURM_TASKS=${SLURM_NTASKS:-$((${SLURM_JOB_NUM_NODES:-1} * ${SLURM_NTASKS_PER_NODE:-1}))}
# Ray's default directory belongs to whoever used the node first. Its sockets need a short path.
export RAY_TMPDIR=/tmp/lrta-job-$SLURM_JOB_ID
unset RAY_ADDRESS

lrta "$@" &
command=$!
out_of_time=false
trap 'out_of_time=true; kill -USR1 $command' USR1
wait $command
status=$?
# The signal ends the first wait while the command is still saving.
if $out_of_time; then
    wait $command
    status=$?
fi

srun --quiet --overlap rm -rf "$RAY_TMPDIR"
if $out_of_time && ((status != 0)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
