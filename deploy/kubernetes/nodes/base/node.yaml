# What every kind of node shares. A StatefulSet keeps its pods' names, and so their drains.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: node
spec:
  serviceName: node
  podManagementPolicy: Parallel
  # With no `replicas` there is one, and applying this again does not undo a scaling.
  selector:
    matchLabels: { app.kubernetes.io/name: node }
  template:
    metadata:
      labels: { app.kubernetes.io/name: node }
    spec:
      # SIGTERM drains a node. This outlasts a unit with the default timeout of 10 minutes.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: node
          image: explore-cluster
          args: [worker, --queue, $(QUEUE), --slots, "2"]
          envFrom: [{ secretRef: { name: redis-url } }]
          env:
            - name: EXPLORE_CLUSTER_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: QUEUE
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['queue']" } }
            # Data and environments. It must stay below the request for ephemeral storage.
            - { name: EXPLORE_CLUSTER_CACHE_MIB, value: "16384" }
          # Not a liveness probe: it also fails while Redis is away, which a node outlasts.
          readinessProbe:
            exec:
              command: [sh, -c, 'explore-cluster health "$EXPLORE_CLUSTER_NAME"']
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: { cpu: "2", memory: 1Gi, ephemeral-storage: 20Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: ca, mountPath: /etc/explore-cluster, readOnly: true }
            - { name: state, mountPath: /var/lib/explore-cluster }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: ca
          secret:
            secretName: files
            items: [{ key: ca.crt, path: ca.crt }]
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
