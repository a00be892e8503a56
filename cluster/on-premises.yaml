# From the repository's root: ray up cluster/on-premises.yaml
# Each machine needs sshd, rsync, make, and Python 3.11 or later with venv. Ray listens on their
# own addresses, so keep them on a private network. `ray up` ends any other Ray of that user there.
cluster_name: infotune
auth_mode: token

provider:
  type: local
  head_ip: YOUR-HEAD
  worker_ips: [YOUR-FIRST-WORKER, YOUR-SECOND-WORKER]

# The head gets a copy of this key, to reach the workers. Make one for this cluster alone.
auth:
  ssh_user: YOUR-USER
  ssh_private_key: ~/.ssh/infotune

file_mounts:
  ~/infotune: .
rsync_exclude: [.git, .venv, runs]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/infotune/cluster/install.sh

# Each node uses the address that SSH reached it by. To run trials on the head too, drop its two
# --num flags. To give every study a storage, export INFOTUNE_STORAGE in the head's ~/.bashrc.
# Ray's default autoscaler, v2, counts the head as a worker, and so leaves one of them out.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --num-cpus=0 --num-gpus=0
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ray start --address=$RAY_HEAD_IP:6379
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
