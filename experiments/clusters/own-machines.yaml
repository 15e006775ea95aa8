# Linux machines that you can reach by ssh, each with Python 3.14, and rsync.
# Fill in the lines marked EDIT. docs/clusters.md has the commands.
cluster_name: dreamray

provider:
  type: local
  head_ip: 192.0.2.10 # EDIT
  worker_ips: [192.0.2.11, 192.0.2.12] # EDIT

auth:
  ssh_user: me # EDIT
  ssh_private_key: ~/.ssh/dreamray_cluster # EDIT; `ray up` copies it to the head, so make one for this purpose

# On the right, paths from the folder where you type the command. As they stand, that is a clone of dreamray.
file_mounts:
  ~/job: .
  ~/dreamray/src: src
  ~/dreamray/pyproject.toml: pyproject.toml
  ~/dreamray/README.md: README.md
rsync_exclude: [".*", "runs", "__pycache__"]

setup_commands:
  - python3.14 -m venv ~/dreamray/venv
  - grep -q dreamray/venv ~/.bashrc || echo 'source ~/dreamray/venv/bin/activate' >> ~/.bashrc
  # Add the extras and packages that your env needs.
  - cd ~/dreamray && venv/bin/pip install --quiet '.[cluster]'

# `ray stop` ends every Ray on that machine.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
