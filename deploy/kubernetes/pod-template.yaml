# The pod of every task. It has no database address and no token for the Kubernetes API.
apiVersion: v1
kind: Pod
metadata:
  name: cuvee-task
  labels:
    app.kubernetes.io/name: cuvee-task
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 50000
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: base
      # The executor puts in the image from values.yaml.
      image: cuvee
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      # For stages that a blend's `resources` leaves out.
      resources:
        requests: {cpu: "1", memory: 3Gi}
        limits: {memory: 3Gi}
      envFrom:
        - configMapRef: {name: cuvee-settings}
      env:
        # Or the image's entry point would first wait for a database, which this pod cannot reach.
        - {name: CONNECTION_CHECK_MAX_COUNT, value: "0"}
        - name: CUVEE_WORKERS
          valueFrom:
            resourceFieldRef: {resource: requests.cpu}
        - name: AWS_ACCESS_KEY_ID
          valueFrom:
            secretKeyRef: {name: cuvee-s3, key: access-key}
        - name: AWS_SECRET_ACCESS_KEY
          valueFrom:
            secretKeyRef: {name: cuvee-s3, key: secret-key}
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: cuvee-hub, key: token, optional: true}
      volumeMounts:
        - {name: blends, mountPath: /opt/cuvee/blends, readOnly: true}
  volumes:
    - name: blends
      configMap: {name: cuvee-blends}
