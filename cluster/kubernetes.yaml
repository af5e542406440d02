# A standing scheduler and its workers, with no operator. Pods labelled `part-of: dist-lp` reach it
# at tcp://dist-lp-scheduler:8786; the policy keeps the others out, where the network enforces it.
#     kubectl create secret generic dist-lp-bucket --from-env-file=bucket.env
#     kubectl apply -f cluster/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dist-lp-scheduler
spec:
  selector:
    matchLabels: {app: dist-lp-scheduler}
  template:
    metadata:
      labels: {app: dist-lp-scheduler, part-of: dist-lp}
    spec:
      containers:
        - name: scheduler
          image: registry.example.com/dist-lp:0.1.0
          command: [dask, scheduler, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
          ports:
            - containerPort: 8786
          resources:
            requests: {cpu: "1", memory: 2G}
---
apiVersion: v1
kind: Service
metadata:
  name: dist-lp-scheduler
spec:
  selector: {app: dist-lp-scheduler}
  ports:
    - port: 8786
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dist-lp-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: dist-lp-worker}
  template:
    metadata:
      labels: {app: dist-lp-worker, part-of: dist-lp}
    spec:
      containers:
        - name: worker
          image: registry.example.com/dist-lp:0.1.0
          command: [dask, worker, "tcp://dist-lp-scheduler:8786", --nthreads, "2",
                    --memory-limit, 8GB, --dashboard-address, "127.0.0.1:0"]
          env:
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__SPILL, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE, value: "1.0"}
          envFrom:
            - secretRef: {name: dist-lp-bucket}
          resources:
            requests: {cpu: "2", memory: 8500M}
            limits: {memory: 8500M}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dist-lp
spec:
  podSelector:
    matchLabels: {part-of: dist-lp}
  ingress:
    - from:
        - podSelector:
            matchLabels: {part-of: dist-lp}
