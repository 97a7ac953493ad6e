"""Two thin runners over the same stages: a local process pool, and Airflow."""
