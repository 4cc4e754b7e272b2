# Each kind of node follows the units that wait in its queue. KEDA reads our exporter itself.
apiVersion: v1
kind: List
items:
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: { name: node-default }
    spec:
      <<: &bounds
        # The exporter lists only queues that have a node or work, and KEDA needs a figure.
        minReplicaCount: 1
        maxReplicaCount: 8
        advanced:
          horizontalPodAutoscalerConfig:
            # Nothing waits while an epoch's last units run. This outlasts their default timeout.
            behavior: { scaleDown: { stabilizationWindowSeconds: 660 } }
      scaleTargetRef: { kind: StatefulSet, name: node-default }
      triggers:
        - type: metrics-api
          metadata:
            <<: &exporter
              url: http://metrics.explore-cluster.svc:9464/metrics
              format: prometheus
              targetValue: "2" # a node's slots
            valueLocation: explore_cluster_queue_depth{queue="default"}
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: { name: node-kernel }
    spec:
      <<: *bounds
      scaleTargetRef: { kind: StatefulSet, name: node-kernel }
      triggers:
        - type: metrics-api
          metadata:
            <<: *exporter
            valueLocation: explore_cluster_queue_depth{queue="kernel"}
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: { name: node-robot }
    spec:
      <<: *bounds
      scaleTargetRef: { kind: StatefulSet, name: node-robot }
      triggers:
        - type: metrics-api
          metadata:
            <<: *exporter
            valueLocation: explore_cluster_queue_depth{queue="robot"}
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: { name: node-scorer }
    spec:
      <<: *bounds
      scaleTargetRef: { kind: StatefulSet, name: node-scorer }
      triggers:
        - type: metrics-api
          metadata:
            <<: *exporter
            valueLocation: explore_cluster_queue_depth{queue="scorer"}
