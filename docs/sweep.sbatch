#!/bin/bash
# A sweep under Slurm, on one node or several. It is requeued when it is pre-empted or its time runs
# out, and then resumes. Submit it with the lab's environment active:
#
#     sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=16 sweep.sbatch CONFIG [KEY=VALUE...]
#
#SBATCH --job-name=geolip
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

address_of() { scontrol show node "$1" | grep -oP 'NodeAddr=\K\S+'; }

# Runs `geolip node` on one of the job's nodes, and returns once it is up.
start_node() {
    local name=$1 output line
    shift
    exec {output}< <(srun --nodes=1 --ntasks=1 --nodelist="$name" \
        --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
        geolip node --host "$(address_of "$name")" "$@" 2>&1)
    while read -r -u "$output" line; do
        echo "$name: $line"
        if [[ $line == *"Ctrl-C stops it"* ]]; then
            cat <&"$output" &
            return
        fi
    done
    return 1
}

address=local
if ((SLURM_JOB_NUM_NODES > 1)); then
    port=$((20000 + SLURM_JOB_ID % 10000))
    address=$(address_of "$SLURMD_NODENAME"):$port
    start_node "$SLURMD_NODENAME" --port "$port"
    for name in $(scontrol show hostnames); do
        [[ $name == "$SLURMD_NODENAME" ]] || start_node "$name" --address "$address"
    done
fi

geolip sweep "$@" --address "$address" &
driver=$!
stop() { kill "$driver" 2>/dev/null || true; wait "$driver" || true; }
trap 'stop; scontrol requeue "$SLURM_JOB_ID"; exit' USR1 # two minutes before the time limit
trap 'stop; exit 143' TERM                               # Slurm requeues a pre-empted job itself
wait "$driver"
