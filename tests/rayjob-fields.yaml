# The fields of a KubeRay 1.7 RayJob that we use, with their types. "*" stands for any key.
# test_deployment.py compares this with KubeRay's own CRD when it is given one.
apiVersion: str
kind: str
metadata: {name: str}
spec:
  entrypoint: str
  backoffLimit: int
  shutdownAfterJobFinishes: bool
  rayClusterSpec:
    rayVersion: str
    authOptions: {mode: str}
    enableInTreeAutoscaling: bool
    autoscalerOptions: {version: str}
    headGroupSpec:
      serviceType: str
      rayStartParams: {"*": str}
      template: &pod
        spec:
          serviceAccountName: str
          restartPolicy: str
          tolerations: [{key: str, operator: str, effect: str}]
          containers: [{name: str, image: str, resources: {limits: {"*": int|str}}}]
    workerGroupSpecs:
      - groupName: str
        replicas: int
        minReplicas: int
        maxReplicas: int
        rayStartParams: {"*": str}
        template: *pod
