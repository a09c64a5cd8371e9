# With kueue.yaml, makes the queue's quota follow what the nodes offer.
# It needs Kueue 0.20.4 or later, with the feature gate DynamicQuotaOrchestration.
apiVersion: kueue.x-k8s.io/v1alpha1
kind: CapacityProvider
metadata:
  name: gleaner
spec:
  # Gleaner's controller fills in the status of a provider with this name.
  controllerName: gleaner.dev/offer
  orchestratedFlavors:
    - name: lent
---
apiVersion: kueue.x-k8s.io/v1alpha1
kind: DynamicQuotaOrchestrator
metadata:
  name: lent
spec:
  capacityDiscovery:
    providers:
      - name: gleaner
  capacityDistribution:
    subtreeRootQuotaRef: {kind: ClusterQueue, name: lent}
