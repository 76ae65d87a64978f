# ray job submit --runtime-env jobs/runtime-env.yaml --working-dir . -- python -m dancerec ...
#
# The job's code comes from the working folder. Its libraries and weights are already on the nodes
# (see infra/Dockerfile), and so are the AWS credentials: never put keys here, where Ray's
# dashboard would show them.

# Only the code, job files and lists are uploaded, and never a corpus that lies beside them.
excludes:
  - "/[!.]*"
  - "/.?*"
  - "!/dancerec"
  - "!/dancerec/**"
  - "!/jobs"
  - "!/jobs/**"
  - "!/*.y*ml"
  - "!/*.[ct]sv"
  - "!/*.txt"
env_vars:
  HF_HUB_DISABLE_TELEMETRY: "1"
  PYTHONUNBUFFERED: "1"
