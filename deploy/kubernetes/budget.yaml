# Makes the drain of a node wait for its runners. No number of pods meets this budget, so none is evicted.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runners
  namespace: runyard-runners
spec:
  minAvailable: 1000000 # `maxUnavailable` works only for pods that have a controller
  selector:
    matchExpressions:
      - {key: runyard/host, operator: Exists}
