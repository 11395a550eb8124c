from tests.db.conftest import database_url, installation

__all__ = ["database_url", "installation"]
