# From the repository's root: ray up cluster/gcp.yaml
# Fill in YOUR-PROJECT and YOUR-BUCKET, and make the workers' account as docs/cluster.md describes.
cluster_name: infotune
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

# No firewall rule is made. The network must admit SSH, and traffic between its own machines.
provider:
  type: gcp
  project_id: YOUR-PROJECT
  region: us-central1
  availability_zone: us-central1-a  # diskType names it too
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no trial
    node_config:
      machineType: n2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
  gpu:
    min_workers: 0
    max_workers: 8
    # A dry run plans from these, before any worker is up.
    resources: {CPU: 8, GPU: 1, memory: 22000000000, gpu_gb: 23}
    node_config:
      machineType: g2-standard-8  # with one L4
      disks: *disks
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
      serviceAccounts:
        - email: infotune-worker@YOUR-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]

file_mounts:
  ~/infotune: .
rsync_exclude: [.git, .venv, runs]
rsync_filter: [.gitignore]

setup_commands:
  # On a first boot it holds apt's lock. Status 2 is a warning.
  - cloud-init status --wait >/dev/null || [ $? = 2 ]
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -qq
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qq make python3-venv
  - bash ~/infotune/cluster/install.sh
# In every shell on the head, and so in Ray and its jobs too.
head_setup_commands:
  - sed -i '/INFOTUNE_STORAGE/d' ~/.bashrc
  - echo 'export INFOTUNE_STORAGE=gs://YOUR-BUCKET/infotune' >>~/.bashrc
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
