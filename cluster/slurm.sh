#!/usr/bin/env bash
# From the root of a clone that every node sees:
#   sbatch cluster/slurm.sh runs/meld --task meld --objective ce,cifm,spc --space wide
# If that study exists, as after a requeue or a second sbatch, it is resumed.
# Other flags than it began with are refused.
#SBATCH --job-name=infotune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=48G
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@120
set -euo pipefail
study=$(realpath -m "${1:?name the study folder, and then the flags of infotune search}")
shift

if [[ $PWD == *[[:space:]\'\"\$\&\;\(\)]* ]]; then
  echo "error: Ray's nodes cannot start from $PWD. Move the clone to a path with no spaces or quotes." >&2
  exit 2
fi

make setup
export PATH="$PWD/.venv/bin:$PATH"
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address_of() { getent ahostsv4 "$1" | awk 'NR == 1 { print $1 }'; }
port=$((20000 + SLURM_JOB_ID % 10000))
head=$(address_of "${nodes[0]}"):$port

# Ray probes cloud metadata addresses unless its home holds this file.
ray_home=$(mktemp -d "$PWD/.ray-home.XXXXXX")
printf 'provider:\n  type: local\n' >"$ray_home/ray_bootstrap_config.yaml"
trap 'rm -rf "$ray_home"' EXIT  # Slurm ends Ray itself, with the job

# Ray would take the whole node's memory for its own, so it is told the job's.
start_ray() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    env HOME="$ray_home" ray start --block --node-ip-address="$(address_of "$1")" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    ${SLURM_MEM_PER_NODE:+--memory=$((SLURM_MEM_PER_NODE * 900000))} \
    ${SLURM_MEM_PER_NODE:+--object-store-memory=$((SLURM_MEM_PER_NODE * 100000))} "${@:2}" &
}

count_nodes="import ray; ray.init('$head'); print(len(ray.nodes()))"
wait_for_nodes() {
  for _ in {1..60}; do
    joined=$(timeout 30 python -c "$count_nodes" 2>/dev/null || echo 0)
    if ((joined >= $1)); then return; fi
    sleep 5
  done
  echo "error: only $joined of $1 Ray nodes have started." >&2
  exit 1
}

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false \
  --temp-dir="/tmp/infotune-$SLURM_JOB_ID"
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$head"
done
wait_for_nodes "${#nodes[@]}"

infotune search "$@" --out "$study" --resume --storage "$(dirname "$study")" --address "$head" &
driver=$!
# Slurm warns this shell alone, two minutes before the time runs out.
trap 'kill -TERM "$driver"; wait "$driver"' TERM
wait "$driver"
