# One run on a cluster of its own, for KubeRay 1.7. Fill in the CAPITALS, then:
#
#   kubectl apply -f cluster/rayjob.yaml
#
# The GPU nodes need NVIDIA's device plugin and driver 580 or later.
# The service account `dancerec`, which you make, needs access to the bucket, and the rights that
# Ray's autoscaler has, which KubeRay binds to it. The dashboard is a ClusterIP service behind
# a token.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dancerec
spec:
  entrypoint: >-
    python -m dancerec run s3://BUCKET/corpora/lists --videos s3://BUCKET/corpora/videos
    --config /opt/dancerec/jobs/kinetics-dances.yaml
    --store s3://BUCKET/features --out s3://BUCKET/runs/kinetics-dances
  backoffLimit: 3  # the same command resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          serviceAccountName: dancerec
          containers:
            - name: head
              image: REGISTRY/dancerec:latest
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: dancerec
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: REGISTRY/dancerec:latest
                resources:
                  limits: {cpu: "15", memory: 56Gi, nvidia.com/gpu: 1}
