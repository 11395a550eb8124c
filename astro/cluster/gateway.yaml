# Chat for applications. Any number of replicas will do. With more CPU for each, add --workers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelyard-gateway
  namespace: modelyard
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: modelyard-gateway
  template:
    metadata:
      labels: *labels
    spec:
      # Like a model's server, it reads artifacts and has no rights in the cluster.
      serviceAccountName: modelyard-serving
      enableServiceLinks: false
      terminationGracePeriodSeconds: 630  # gateway.timeout_seconds and the last counts. An idle pod ends at once.
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: gateway
          image: registry.example.com/ml/modelyard-gateway:TAG
          command: [modelyard, gateway, --host, 0.0.0.0, --port, "8800"]
          env:
            - {name: MODELYARD_SETTINGS, value: /etc/modelyard/modelyard.toml}
            - {name: HOME, value: /tmp}
          envFrom:
            - secretRef: {name: modelyard-gateway}
            - secretRef: {name: modelyard-database}
            - secretRef: {name: modelyard-s3, optional: true}
            - secretRef: {name: modelyard-hub, optional: true}
          ports:
            - {name: http, containerPort: 8800}
          startupProbe:
            httpGet: &health {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe: {httpGet: *health, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            # Requests keep coming until every node has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/modelyard, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: modelyard-settings}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: modelyard-gateway
  namespace: modelyard
spec:
  selector:
    app.kubernetes.io/name: modelyard-gateway
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Resolves to every pod, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: modelyard-gateway-pods
  namespace: modelyard
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: modelyard-gateway
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: modelyard-gateway
  namespace: modelyard
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: modelyard-gateway
