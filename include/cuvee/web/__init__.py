"""The blend catalogue, within Airflow's UI."""
