# A Ray cluster on AWS: a CPU head, and spot GPU workers that come and go with the work.
# Replace every REPLACE_ME, then run `ray up cluster.yaml` from this directory. See docs/clusters.md.
cluster_name: lrta
auth_mode: token
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  # A stopped node would keep its disk, and whatever patient data was spilled to it.
  cache_stopped_nodes: false
  # Ray's group lets the nodes reach one another, and opens only SSH to others.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    node_config:
      InstanceType: m6i.2xlarge
      # The region's Deep Learning Base AMI on Ubuntu 24.04. Ray's default image is too old for torch.
      ImageId: &image ami-REPLACE_ME
      # The nodes get their S3 keys from this role, so that none is stored on them.
      # The head's must also let it start workers and pass them theirs.
      IamInstanceProfile: {Name: REPLACE_ME-lrta-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
    resources: {}
  gpu_worker:
    min_workers: 0
    max_workers: 4
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: REPLACE_ME-lrta-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk
    resources: {}

# Only the code is copied: data and runs stay where they are.
file_mounts:
  ~/lrta/lrta: lrta
  ~/lrta/pipelines: pipelines
  ~/lrta/serve: serve
  ~/lrta/pyproject.toml: pyproject.toml
  ~/lrta/constraints.txt: constraints.txt
  ~/lrta/README.md: README.md
cluster_synced_files: []

setup_commands:
  - sudo apt-get update && sudo apt-get install --yes python3-venv
  - python3 -m venv ~/venv && ~/venv/bin/pip install --constraint ~/lrta/constraints.txt ~/lrta
  - grep --quiet venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # The dashboard and the job API stay on loopback; `ray dashboard cluster.yaml` tunnels to them.
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
