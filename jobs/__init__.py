"""The `fum` commands. Each is a function that takes a `jobs.job.Job` and returns its summary."""
