# An agent in the cluster. Set the two images to where you pushed them, and create the Secret `join`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent
  namespace: runyard
data:
  config.toml: |
    state_dir = "/var/lib/runyard"

    [host]
    slots = 10

    [host.kubernetes]
    namespace = "runyard-runners"
    image = "runyard-runner"
    template = "pod.yaml"
  pod.yaml: |
    apiVersion: v1
    kind: Pod
    spec:
      containers:
        - name: runner
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
---
# One agent at a time, with a volume that outlives its pod: it holds the key that the controller knows.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
  namespace: runyard
spec:
  replicas: 1
  serviceName: agent
  selector:
    matchLabels: {app.kubernetes.io/name: runyard-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runyard-agent}
    spec:
      serviceAccountName: agent
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: runyard
          args: [agent, --json, --config, /etc/runyard/config.toml]
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/runyard, readOnly: true}
            - {name: state, mountPath: /var/lib/runyard}
            - {name: join, mountPath: /var/lib/runyard/invitation, subPath: string, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: agent}}
        - {name: join, secret: {secretName: join, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
