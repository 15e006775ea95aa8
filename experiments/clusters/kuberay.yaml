# For Kubernetes with the KubeRay operator, 1.6 or later. Build the Dockerfile beside this file.
# Fill in the lines marked EDIT. docs/clusters.md has the commands.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dreamray-runs
spec:
  accessModes: [ReadWriteMany] # a sweep needs every node to see it
  storageClassName: nfs # EDIT
  resources: { requests: { storage: 200Gi } }
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: dreamray
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions: { version: v2 } # This one tells a run whether a GPU node is on its way.
  authOptions: { mode: token }
  headGroupSpec:
    rayStartParams: { disable-usage-stats: "true" }
    template:
      spec:
        volumes: &volumes [{ name: runs, persistentVolumeClaim: { claimName: dreamray-runs } }]
        containers:
          - name: ray-head
            image: &image dreamray:latest # EDIT
            # Relative outputs of a job go under the home folder.
            volumeMounts: &mounts [{ name: runs, mountPath: /home/ray/runs }]
            resources: { limits: { cpu: 4, memory: 16Gi } }
  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          volumes: *volumes
          containers:
            - name: ray-worker
              image: *image
              volumeMounts: *mounts
              resources: { limits: { cpu: 8, memory: 16Gi } }
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 1 # with 0, device=auto stays on CPUs
      rayStartParams: {}
      template:
        spec:
          volumes: *volumes
          containers:
            - name: ray-worker
              image: *image
              volumeMounts: *mounts
              resources: { limits: { cpu: 4, memory: 16Gi, nvidia.com/gpu: 1 } }
