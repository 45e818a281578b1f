resources:
  jobs:
    score:
      name: fum-score
      max_concurrent_runs: 1
      schedule:
        quartz_cron_expression: 0 0 * * * ?
        timezone_id: UTC
      job_clusters:
        - job_cluster_key: fum
          new_cluster: ${var.cluster}
      tasks:
        - task_key: ingest
          job_cluster_key: fum
          max_retries: 2
          libraries:
            - whl: ../../../dist/*.whl
          python_wheel_task:
            package_name: fum
            entry_point: fum
            parameters:
              - "ingest"
              - "--workspace=${var.options.workspace}"
              - "--config=${var.options.config}"
              - "--set=${var.options.set}"
        - task_key: score
          depends_on:
            - task_key: ingest
          job_cluster_key: fum
          max_retries: 2
          libraries:
            - whl: ../../../dist/*.whl
          python_wheel_task:
            package_name: fum
            entry_point: fum
            parameters:
              - "score"
              - "--as-of={{job.trigger.time.iso_datetime}}"
              - "--workspace=${var.options.workspace}"
              - "--config=${var.options.config}"
              - "--set=${var.options.set}"
