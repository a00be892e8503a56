# From the repository's root: ray up cluster/aws.yaml
# Fill in YOUR-BUCKET. aws-prepare.sh makes it, and the two instance profiles.
cluster_name: infotune
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

# Ray's own security group opens SSH to the world, and every other port to the cluster alone.
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no trial
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: infotune-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    # A dry run plans from these, before any worker is up.
    resources: {CPU: 8, GPU: 1, memory: 22000000000, gpu_gb: 23}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: infotune-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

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
  - echo 'export INFOTUNE_STORAGE=s3://YOUR-BUCKET/infotune' >>~/.bashrc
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
