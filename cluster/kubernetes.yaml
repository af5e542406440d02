# A standing scheduler and its workers, with no operator. Pods labelled `part-of: dist-lp` reach it
# at tls://dist-lp-scheduler:8786, if they hold the certificate. The policy keeps the others out.
#     kubectl create secret generic dist-lp-bucket --from-env-file=bucket.env
#     cluster/make-tls.sh tls && kubectl create secret generic dist-lp-tls --from-file=tls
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
          image: registry.example.com/dist-lp:0.2.0
          command: [dask, scheduler, --protocol, tls, --port, "8786",
                    --dashboard-address, "127.0.0.1:8787"]
          env:
            - {name: DASK_CONFIG, value: /tls/pods.yaml}
          ports:
            - containerPort: 8786
          resources:
            requests: {cpu: "1", memory: 2G}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: dist-lp-tls}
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
          image: registry.example.com/dist-lp:0.2.0
          command: [dask, worker, "tls://dist-lp-scheduler:8786", --nthreads, "2",
                    --memory-limit, 8GB, --dashboard-address, "127.0.0.1:0"]
          env:
            - {name: DASK_CONFIG, value: /tls/pods.yaml}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__SPILL, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE, value: "1.0"}
          envFrom:
            - secretRef: {name: dist-lp-bucket}
          resources:
            requests: {cpu: "2", memory: 8500M}
            limits: {memory: 8500M}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: dist-lp-tls}
---
# It covers the pods of kubernetes.toml too.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dist-lp
  labels: {role: policy}
spec:
  policyTypes: [Ingress]
  podSelector:
    matchLabels: {part-of: dist-lp}
  ingress:
    - from:
        - podSelector:
            matchLabels: {part-of: dist-lp}
