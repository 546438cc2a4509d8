# Trains on four machines with Kubeflow, which gives each pod its TF_CONFIG.
# Build the image from docker/train.Dockerfile. All pods need the same volume.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: tfctr-train
spec:
  tfReplicaSpecs:
    Chief:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            # Kubeflow requires this name.
            - name: tensorflow
              image: tfctr
              command: [tfctr-train, /data/logs, --out, /data/models/ctr, --cache-dir, /cache]
              resources:
                requests: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: cache, mountPath: /cache}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: ctr-data}
            - name: cache
              emptyDir: {}
    Worker:
      replicas: 3
      restartPolicy: Never
      template: *pod
