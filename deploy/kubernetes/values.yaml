# For the official Airflow chart, 1.19 or later, installed as `cuvee` in the namespace `cuvee`.
# docs/operations.md has the commands, and the Secrets that are named here.
airflowVersion: "3.3.2"
executor: KubernetesExecutor

# Built from the Dockerfile, and pushed to your own registry.
images:
  airflow:
    repository: cuvee
    tag: "0.1.0"

data:
  metadataSecretName: cuvee-airflow
apiSecretKeySecretName: cuvee-airflow
fernetKeySecretName: cuvee-airflow
jwtSecretName: cuvee-airflow

config:
  core:
    auth_manager: airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager
    # Airflow's 128 would cap the cluster below its parallelism.
    default_pool_task_slot_count: 4096
    parallelism: 256
    simple_auth_manager_passwords_file: /opt/airflow/passwords.json
    simple_auth_manager_users: admin:admin
  kubernetes_executor:
    worker_pods_creation_batch_size: 16
  scheduler:
    task_instance_heartbeat_timeout: 60
    # Pods wait for hours behind a large build. Airflow fails one that outwaits this three times.
    task_queued_timeout: 86400

extraEnvFrom: |
  - configMapRef: {name: cuvee-settings}

volumes:
  - name: blends
    configMap: {name: cuvee-blends}
volumeMounts:
  - {name: blends, mountPath: /opt/cuvee/blends, readOnly: true}

# The chart's own role could also run commands in pods. rbac.yaml grants less.
rbac:
  create: false

scheduler:
  serviceAccount:
    name: cuvee-scheduler

apiServer:
  serviceAccount:
    name: cuvee-api-server
  # Without the file, Airflow would make passwords up and print them to its log.
  args:
    - bash
    - -ec
    - |
      (umask 077; printenv UI_PASSWORDS > /opt/airflow/passwords.json)
      exec airflow api-server
  env:
    - name: UI_PASSWORDS
      valueFrom:
        secretKeyRef: {name: cuvee-airflow, key: ui-passwords}
    # To read task logs from the store.
    - name: AWS_ACCESS_KEY_ID
      valueFrom:
        secretKeyRef: {name: cuvee-s3, key: access-key}
    - name: AWS_SECRET_ACCESS_KEY
      valueFrom:
        secretKeyRef: {name: cuvee-s3, key: secret-key}

createUserJob:
  enabled: false
postgresql:
  enabled: false
redis:
  enabled: false
statsd:
  enabled: false
triggerer:
  enabled: false
