# kubectl apply -f cluster/kuberay.yaml, with KubeRay 1.6 or later.
# Fill in YOUR-IMAGE (see Dockerfile) and YOUR-BUCKET. The pods get their right to the bucket from
# the service account `infotune`, which you bind to a cloud identity.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: infotune
spec:
  # A retry gets a new cluster, which finds the study in the storage and goes on with it.
  entrypoint: >-
    infotune search --task meld --objective ce,cifm,spc --time-limit 2h --out meld --resume
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token  # KubeRay makes the token, and keeps it in a Secret
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # it runs the driver, and no trial
      template:
        spec:
          serviceAccountName: infotune
          containers:
            - name: head
              image: YOUR-IMAGE
              env:
                - name: INFOTUNE_STORAGE
                  value: s3://YOUR-BUCKET/infotune
                # What the autoscaler may add. Keep it in step with the group below.
                - name: INFOTUNE_WORKERS
                  value: count=8 cpus=6 gpus=1 memory_gb=24
              resources:
                requests: {cpu: "3", memory: 12Gi}
                limits: {cpu: "3", memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never  # the autoscaler replaces a pod, and cannot follow a restart
            serviceAccountName: infotune
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: YOUR-IMAGE
                resources:
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
