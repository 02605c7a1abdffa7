# One rank in each of two pods, with no operator:
#
#   kubectl create secret generic rondel --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f kubernetes.yaml

# This gives the pods the names train-0.train and train-1.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed # JOB_COMPLETION_INDEX is the rank
  completions: 2
  parallelism: 2
  backoffLimit: 0 # a rank that restarts alone finds no peers
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: YOUR_IMAGE
          command: [python, train.py]
          env:
            - name: WORLD_SIZE
              value: "2"
            - name: RONDEL_RENDEZVOUS
              value: train-0.train:29500
            - name: RONDEL_SECRET
              valueFrom:
                secretKeyRef: {name: rondel, key: secret}
