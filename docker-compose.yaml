# Airflow with Celery workers, on one host. `make up` writes the secrets to `.env` and starts it.
name: cuvee

x-environment: &environment
  AIRFLOW__API__BASE_URL: http://127.0.0.1:${UI_PORT:-8080}
  AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run make up}
  AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run make up}
  AIRFLOW__CELERY__BROKER_URL: redis://:${VALKEY_PASSWORD:?run make up}@valkey:6379/0
  # Airflow's 128 would cap the cluster below its parallelism.
  AIRFLOW__CORE__DEFAULT_POOL_TASK_SLOT_COUNT: 4096
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run make up}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__PARALLELISM: ${PARALLELISM:-256}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?run make up}@postgres:5432/airflow
  AIRFLOW__LOGGING__REMOTE_LOGGING: "true"
  AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER: s3://cuvee/logs
  AIRFLOW__LOGGING__REMOTE_LOG_CONN_ID: aws_default
  # How long a lost worker's task waits for its retry. An attempt that lives on does no harm.
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: ${HEARTBEAT_SECONDS:-60}
  # Tasks queue for hours behind a large build. Airflow fails one that outwaits this three times.
  AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT: ${QUEUED_SECONDS:-86400}
  AIRFLOW_CONN_AWS_DEFAULT: '{"conn_type": "aws"}'
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run make up}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run make up}
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://seaweedfs:8333
  CUVEE_BLENDS: /opt/cuvee/blends
  CUVEE_HUB_POOL: hub_downloads
  CUVEE_SHARED_FOLDERS: /opt/cuvee/blends
  CUVEE_STORE: s3://cuvee/store

x-airflow: &airflow
  build: .
  environment: *environment
  volumes:
    - ${BLENDS:-./include/blends}:/opt/cuvee/blends:ro
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}

# Airflow's own checks take seconds of CPU, so they run seldom.
x-health: &health
  interval: 60s
  timeout: 30s
  retries: 3
  start_period: 180s
  start_interval: 5s

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make up}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --dbname, "postgresql://airflow@postgres:5432/airflow"]
    restart: unless-stopped

  valkey:
    image: valkey/valkey:9.1
    command: [valkey-server, --appendonly, "yes", --requirepass, "${VALKEY_PASSWORD:?run make up}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?run make up}
    volumes:
      - valkey:/data
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "valkey-cli -u redis://valkey:6379 ping | grep PONG"]
    restart: unless-stopped

  seaweedfs:
    # From 4.12 to 4.20, an idle server can spin on a whole core.
    image: chrislusf/seaweedfs:4.21
    entrypoint: [weed]
    # Only S3 asks for a login, so the master, volume and filer stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=20000
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run make up}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run make up}
    ports:
      - 127.0.0.1:${S3_PORT:-8333}:8333
    volumes:
      - seaweedfs:/data
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://seaweedfs:8333/healthz"]
    restart: unless-stopped

  init:
    <<: *airflow
    command:
      - bash
      - -ec
      - |
        airflow db migrate
        # For a database that was created with fewer.
        airflow pools set default_pool $$AIRFLOW__CORE__DEFAULT_POOL_TASK_SLOT_COUNT "Default pool"
        airflow pools set hub_downloads ${HUB_DOWNLOADS:-4} "Tasks that download from the Hub"
        python - <<END
        import boto3
        s3 = boto3.client("s3")
        if "cuvee" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="cuvee")
        END
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}
      valkey: {condition: service_healthy}

  api-server:
    <<: *airflow
    # Without the file, Airflow would make passwords up and print them to its log.
    command:
      - bash
      - -ec
      - |
        (umask 077; printenv UI_PASSWORDS > /opt/airflow/passwords.json)
        exec airflow api-server
    environment:
      <<: *environment
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: ${UI_USERS:?run make up}
      UI_PASSWORDS: ${UI_PASSWORDS:?run make up}
    ports:
      - 127.0.0.1:${UI_PORT:-8080}:8080
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://api-server:8080/api/v2/monitor/health"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local, --allow-multiple, --limit, "5"]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local, --allow-multiple, --limit, "5"]

  worker:
    <<: *airflow
    command: [airflow, celery, worker, --queues, "${QUEUES:-default}", --concurrency, "${WORKER_TASKS:-2}"]
    environment:
      <<: *environment
      CUVEE_WORKERS: ${TASK_CPUS:-2}
      HF_TOKEN: ${HF_TOKEN:-}
      # So that a stop reaches Celery alone, which lets its tasks finish.
      DUMB_INIT_SETSID: "0"
    deploy:
      replicas: ${WORKERS:-2}
    stop_grace_period: 2m
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping --timeout 10 --destination "celery@$$HOSTNAME"
    depends_on:
      api-server: {condition: service_healthy}

volumes:
  postgres:
  seaweedfs:
  valkey:
