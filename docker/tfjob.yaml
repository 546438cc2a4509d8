# Trains on four machines with Kubeflow's Training Operator v1, which gives each pod its TF_CONFIG.
# Build the image from docker/train.Dockerfile and push it. All pods need the same volume.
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
        metadata:
          # A sidecar would keep the workers from reaching each other, and the job from ending.
          annotations: {sidecar.istio.io/inject: "false"}
        spec:
          # The image runs as user 1000, who must be able to write to the volumes.
          securityContext: {fsGroup: 1000}
          containers:
            # Kubeflow requires this name.
            - name: tensorflow
              image: tfctr:0.1.0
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
