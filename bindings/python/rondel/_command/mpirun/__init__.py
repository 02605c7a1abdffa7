"""Start a job with the launcher of an MPI."""
