from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class PerDagAuthManager(SimpleAuthManager):
    """Airflow's simple manager has roles alone. Here, one user has only one DAG."""

    def is_authorized_dag(self, *, user, details=None, **request):
        if user.username == "photographer" and (details and details.id) != "cuvee_photos":
            return False
        return super().is_authorized_dag(user=user, details=details, **request)
