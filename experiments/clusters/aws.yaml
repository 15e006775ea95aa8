# A head on AWS that starts spot CPU nodes and one GPU node when a run asks for them, and ends idle ones.
# It needs boto3 and AWS credentials where you type the command. docs/clusters.md has the commands.
# Fill in the lines marked EDIT.
cluster_name: dreamray
max_workers: 5
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6a.2xlarge
      # Ray's own default is an Ubuntu of 2018, whose driver is too old for torch. This prints a current one:
      #   aws ec2 describe-images --region us-west-2 --owners amazon --query 'sort_by(Images, &CreationDate)[-1].ImageId' \
      #     --filters 'Name=name,Values=Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)*'
      ImageId: &image ami-00000000000000000 # EDIT
      # The run's episodes are kept here.
      BlockDeviceMappings: &disk [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 256, VolumeType: gp3 } }]
  cpu:
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: c6a.4xlarge
      ImageId: *image
      # Workers get no role unless one is named, and a sweep's trials must reach its bucket. Make a profile that may,
      # and allow iam:PassRole on its role to ray-autoscaler-v1, the role that `ray up` gives the head.
      IamInstanceProfile: &bucket_access { Name: dreamray-worker } # EDIT
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: *disk
  gpu:
    max_workers: 1 # with 0, device=auto stays on CPUs
    resources: {}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      IamInstanceProfile: *bucket_access
      BlockDeviceMappings: *disk

# On the right, paths from the folder where you type the command. As they stand, that is a clone of dreamray.
file_mounts:
  ~/job: .
  ~/dreamray/src: src
  ~/dreamray/pyproject.toml: pyproject.toml
  ~/dreamray/README.md: README.md
rsync_exclude: [".*", "runs", "__pycache__"]

setup_commands:
  # Ray needs the same Python on every node, and the image's is older than dreamray's.
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/dreamray/venv || ~/.local/bin/uv venv --seed --python 3.14 ~/dreamray/venv
  - grep -q dreamray/venv ~/.bashrc || echo 'source ~/dreamray/venv/bin/activate' >> ~/.bashrc
  # Add the extras and packages that your env needs.
  - cd ~/dreamray && venv/bin/pip install --quiet '.[cluster]' boto3

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
