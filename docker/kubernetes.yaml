# Push the image to your registry, name it below, then: kubectl apply -f docker/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hopline
spec: # no `replicas`: the autoscaler owns the count
  selector:
    matchLabels: {app: hopline}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: hopline}
    spec:
      # Or else the Service below would set HOPLINE_PORT=tcp://… in every pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # longer than preStop and HOPLINE_DRAIN_GRACE_S together
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: hopline}
      containers:
        - name: hopline
          image: registry.example/hopline:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: HOPLINE_LOG_FORMAT, value: json}
          envFrom: # HOPLINE_API_KEYS and any other setting
            - secretRef: {name: hopline, optional: true}
          resources: # no CPU limit: throttling would pause every call at once
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop: # lets the Service forget this pod before it starts to refuse newcomers
              exec: {command: [sleep, "5"]}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pipelines, mountPath: /pipelines, readOnly: true}
            - {name: models, mountPath: /cache}
            - {name: uploads, mountPath: /tmp}
      volumes:
        - {name: pipelines, configMap: {name: hopline-pipelines, optional: true}}
        - {name: models, emptyDir: {}}
        - {name: uploads, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: hopline
spec:
  selector: {app: hopline}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: hopline
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: hopline}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
