pytest_plugins = ["pytest_jobs", "pytest_ranks"]
