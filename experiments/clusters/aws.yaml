# A head on AWS that starts spot CPU nodes and one GPU node when a run asks for them, and ends idle ones.
# It needs boto3 and AWS credentials where you type the command. docs/clusters.md has the commands.
cluster_name: dreamray
max_workers: 5
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: dreamray

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6a.2xlarge
      # The run's episodes are kept here.
      BlockDeviceMappings: &disk [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 256, VolumeType: gp3 } }]
  cpu:
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: c6a.4xlarge
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: *disk
  gpu:
    max_workers: 1 # with 0, device=auto stays on CPUs
    resources: {}
    node_config:
      InstanceType: g5.xlarge
      BlockDeviceMappings: *disk

# On the right, paths from the folder where you type the command. As they stand, that is a clone of dreamray.
file_mounts:
  ~/job: .
  ~/dreamray/src: src
  ~/dreamray/pyproject.toml: pyproject.toml
  ~/dreamray/README.md: README.md
rsync_exclude: [".*", "runs", "__pycache__"]

setup_commands:
  # Add the extras and packages that your env needs.
  - cd ~/dreamray && pip install --quiet '.[cluster]'

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
