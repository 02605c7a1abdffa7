# One rank in each of three pods, with Kubeflow's training operator. It sets RANK,
# WORLD_SIZE, MASTER_ADDR and MASTER_PORT, and the program need not use PyTorch.
#
#   kubectl create secret generic rondel --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f pytorchjob.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: pytorch # the operator looks for this name
              image: YOUR_IMAGE
              command: [python, train.py]
              env:
                - name: RONDEL_SECRET
                  valueFrom:
                    secretKeyRef: {name: rondel, key: secret}
    Worker:
      replicas: 2
      restartPolicy: Never
      template: *pod
