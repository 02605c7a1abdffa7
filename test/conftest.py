import pytest

pytest.register_assert_rewrite("elastic_torch")
pytest_plugins = ["pytest_jobs", "pytest_ranks"]
