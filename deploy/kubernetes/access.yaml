# The runners get a namespace of their own: whoever may create pods in one can read every Secret in it.
apiVersion: v1
kind: Namespace
metadata:
  name: runyard
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: runyard-runners
  labels:
    pod-security.kubernetes.io/enforce: baseline # `restricted` would break sudo in jobs
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
  namespace: runyard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: runyard-agent
  namespace: runyard-runners
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: runyard-agent
  namespace: runyard-runners
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: runyard-agent
subjects:
  - kind: ServiceAccount
    name: agent
    namespace: runyard
