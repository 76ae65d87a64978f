# A head that stays up, and spot GPU workers that come and go with the work.
#
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml     # an SSH tunnel: the only way to the dashboard
#
# First deploy infra/bucket.yaml and push infra/Dockerfile's image, then fill in the CAPITALS.
# MACHINE_IMAGE needs Docker, NVIDIA's container toolkit and driver 580 or later. This finds one:
#
#   aws ssm get-parameter --query Parameter.Value --name \
#     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
cluster_name: dancerec
auth_mode: token
max_workers: 8
upscaling_speed: 100  # all that a stage asks for, at once
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/dancerec:latest
  container_name: dancerec
  run_options: [--ulimit nofile=65536:65536]

initialization_commands:
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin REGISTRY

head_node_type: head
available_node_types:
  head:
    # It runs the driver only, so that no worker competes with it for memory.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image MACHINE_IMAGE
      IamInstanceProfile: {Name: HEAD_PROFILE}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: WORKER_PROFILE}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# The image has all that is needed.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
