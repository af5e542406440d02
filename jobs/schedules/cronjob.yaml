# The image is that of cluster/Dockerfile. The job keeps its store and inputs in a bucket.
#     kubectl create secret generic dist-lp-bucket --from-env-file=bucket.env
#     kubectl create configmap dist-lp-jobs --from-file=jobs/accounts.toml
#     kubectl apply -f jobs/schedules/cronjob.yaml
# To use the workers of cluster/kubernetes.yaml, add --scheduler tls://dist-lp-scheduler:8786.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dist-lp-accounts
spec:
  schedule: "15 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2  # a new pod goes on from the last checkpoint
      podFailurePolicy:
        rules:
          - action: FailJob  # wrong input: another try would fail alike
            onExitCodes: {operator: In, values: [2]}
      template:
        metadata:
          labels: {part-of: dist-lp}
        spec:
          restartPolicy: Never
          containers:
            - name: run
              image: registry.example.com/dist-lp:0.2.0
              command: [dist-lp, run, /jobs/accounts.toml, --json]
              env:
                - {name: DASK_CONFIG, value: /tls/pods.yaml}
              envFrom:
                - secretRef: {name: dist-lp-bucket}
              resources:
                requests: {cpu: "2", memory: 4G}
                limits: {memory: 4G}  # the memory plan heeds this limit
              volumeMounts:
                - {name: jobs, mountPath: /jobs}
                - {name: tls, mountPath: /tls, readOnly: true}
          volumes:
            - name: jobs
              configMap: {name: dist-lp-jobs}
            - name: tls
              secret: {secretName: dist-lp-tls, optional: true}  # needed only with --scheduler
