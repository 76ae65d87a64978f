# ray job submit --runtime-env jobs/runtime-env.yaml --working-dir . -- python -m dancerec ...
#
# The job's code comes from the working folder. Its libraries and weights are already on the nodes
# (see infra/Dockerfile), and so are the AWS credentials: never put keys here, where Ray's
# dashboard would show them.
excludes: [.git, .venv, .tools, runs, docs, tests]
env_vars:
  HF_HUB_DISABLE_TELEMETRY: "1"
  PYTHONUNBUFFERED: "1"
